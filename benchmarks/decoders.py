"""GPT-2 and Llama with random weights, as graphs that compute one token from a past.

Every weight is a window into one pool of random numbers, each at an offset of its own. So seven
billion of them take no time to make, yet a device holds each in a buffer of its own.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

import tensorspan as ts
from tensorspan._engine.ops.nn.packed_weights import PackedMatMul
from tensorspan._engine.ops.sources import Const

TOKENS = 32
"""After this many tokens, a contender starts again from the first past."""
BLOCK = 32
"""How many weights of 4 bits share a scale."""

_OFFSETS, _OFFSET_STEP = 1024, 64


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """The sizes of a model. A Llama has rotations, gates and RMS norms, and has no biases."""

    is_llama: bool
    dtype: str
    layers: int
    heads: int
    width: int
    hidden: int
    vocabulary: int
    past: int
    is_packed: bool = False

    @property
    def depth(self):
        return self.width // self.heads

    def pools(self):
        """Return numbers whose mean square is 1 / width, and bytes for packed weights."""
        longest = max(self.vocabulary, 4 * self.width, self.hidden, self.past + TOKENS)
        size, random = longest * self.width + _OFFSETS * _OFFSET_STEP, np.random.default_rng(0)
        # The length of what repeats is a prime, so that no two rows of a matrix are equal.
        numbers = random.standard_normal(1_000_003, np.float32) / self.width**0.5
        fields = random.integers(1, 16, (2, numbers.size), np.uint8)
        packed = fields[0] | fields[1] << 4
        return np.resize(numbers.astype(self.dtype), size), np.resize(packed, size * self.is_packed)

    def rotations(self):
        """Return the cosines and the sines for each position."""
        speeds = 1e4 ** -np.tile(np.arange(0, 1, 2 / self.depth), 2)
        angles = np.arange(self.past + TOKENS)[:, None] * speeds
        return [f(angles).astype(self.dtype) for f in (np.cos, np.sin)]


def windows(pools):
    """Return a function from a shape to the next weight. It works for PyTorch's tensors too."""
    offsets = itertools.cycle(range(0, _OFFSETS * _OFFSET_STEP, _OFFSET_STEP))

    def window(*shape, is_packed=False):
        start = next(offsets)
        return pools[is_packed][start : start + math.prod(shape)].reshape(shape)

    return window


class Generator:
    """Each call feeds a token, extends the past on the device, and returns the next token."""

    def __init__(self, model, session, device):
        self.model, self.session, self.weight_bytes = model, session, 0
        self._window = windows(model.pools())
        shape = (1, model.heads, model.past, model.depth)
        self._first = [session.put(self._window(*shape), device) for _ in range(2 * model.layers)]
        with session.graph.as_default():
            token = ts.placeholder(ts.int32, [1])
            past = [ts.placeholder(x.dtype, [*shape[:2], None, shape[3]]) for x in self._first]
            logits, *present = self._graph(token, past)
            self._feeds, self._fetches = [token, *past], [ts.argmax(logits, 1), logits, *present]
        self._count = 0

    def __call__(self):
        step, self._count = self._count % TOKENS, self._count + 1
        values = [np.array([step], np.int32), *(self._past if step else self._first)]
        feed = dict(zip(self._feeds, values, strict=True))
        token, self.logits, *self._past = self.session.run(self._fetches, feed, download=False)
        return token.numpy()

    def _weight(self, *shape, **kind):
        """`ts.constant` would copy the window."""
        array = self._window(*shape, **kind)
        self.weight_bytes += array.nbytes
        return Const(value=array, dtype=ts.as_dtype(array.dtype))()

    def _dense(self, x, outputs):
        model, depth = self.model, int(x.shape[1])
        if model.is_packed:
            packed = self._weight(outputs, depth // BLOCK, BLOCK // 2, is_packed=True)
            scales = self._weight(outputs, depth // BLOCK) / 4
            multiply = PackedMatMul(depth=depth, outputs=outputs, bits=4, block_size=BLOCK)
            return multiply(x, packed, scales)
        product = ts.matmul(x, self._weight(depth, outputs))
        return product if model.is_llama else product + self._weight(outputs)

    def _norm(self, x):
        wide = ts.cast(x, ts.float32)
        if not self.model.is_llama:
            wide -= ts.reduce_mean(wide, 1, keepdims=True)
        wide *= ts.rsqrt(ts.reduce_mean(ts.square(wide), 1, keepdims=True) + 1e-5)
        scaled = ts.cast(wide, x.dtype) * (1 + self._weight(self.model.width))
        return scaled if self.model.is_llama else scaled + self._weight(self.model.width)

    def _graph(self, token, past):
        model, dense, norm = self.model, self._dense, self._norm
        width, position, present = model.width, ts.shape(past[0])[2], []
        as_heads = functools.partial(ts.reshape, shape=[1, model.heads, 1, model.depth])
        table = self._weight(model.vocabulary, width)
        x = ts.gather(table, token)
        if model.is_llama:
            cos, sin = (ts.gather(angles, position) for angles in model.rotations())
        else:
            x += ts.gather(self._weight(model.past + TOKENS, width), position)

        def rotated(x):
            first, second = ts.split(x, 2, 3)
            return x * cos + ts.concat([-second, first], 3) * sin

        for old in zip(past[::2], past[1::2], strict=True):
            y = norm(x)
            if model.is_llama:
                query, key, value = (as_heads(dense(y, width)) for _ in "qkv")
                query, key = rotated(query), rotated(key)
            else:
                query, key, value = map(as_heads, ts.split(dense(y, 3 * width), 3, 1))
            present += [ts.concat(pair, 2) for pair in zip(old, (key, value), strict=True)]
            mixed = ts.nn.scaled_dot_product_attention(query, *present[-2:])
            x += dense(ts.reshape(mixed, [1, width]), width)
            y = norm(x)
            h = dense(y, model.hidden)
            if model.is_llama:
                h = h * ts.sigmoid(h) * dense(y, model.hidden)
            else:
                h = 0.5 * h * (1 + ts.tanh((2 / math.pi) ** 0.5 * (h + 0.044715 * h**3)))
            x += dense(h, width)
        if model.is_llama:
            return dense(norm(x), model.vocabulary), *present
        return ts.matmul(norm(x), table, transpose_b=True), *present
