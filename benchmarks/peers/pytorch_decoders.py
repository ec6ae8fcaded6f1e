"""The models of `benchmarks.decoders` in PyTorch, written for speed.

The cache is allocated once and written in place, and projections that share an input are one
matrix. Packed weights are expanded beforehand, so such a model serves only to check results.
"""

import torch
from torch.nn import functional

from benchmarks.decoders import BLOCK, TOKENS, windows

torch.backends.cuda.matmul.allow_tf32 = False


class Generator:
    """Each call feeds a token, extends the past on the device, and returns the next token."""

    def __init__(self, model, device):
        self.model, width = model, model.width
        self._window = windows([torch.from_numpy(x).to(device) for x in model.pools()])
        past = (self._window(1, model.heads, model.past, model.depth) for _ in "kv" * model.layers)
        self._caches = [functional.pad(x, (0, 0, 0, TOKENS)) for x in past]
        self._table = self._window(model.vocabulary, width).clone()
        if model.is_llama:
            self._cos, self._sin = (torch.from_numpy(x).to(device) for x in model.rotations())
        else:
            self._positions = self._window(model.past + TOKENS, width).clone()
        self._layers = [
            (
                self._norm(),
                self._dense(width, *([width] * 3 if model.is_llama else [3 * width])),
                self._dense(width, width),
                self._norm(),
                self._dense(width, *[model.hidden] * (1 + model.is_llama)),
                self._dense(model.hidden, width),
            )
            for _ in range(model.layers)
        ]
        self._last_norm = self._norm()
        self._head = self._dense(width, model.vocabulary) if model.is_llama else (self._table,)
        self._token, self._count = torch.zeros(1, dtype=torch.int64, device=device), 0
        self.use("eager")

    def use(self, mode):
        """Run in this mode from now on, starting again from the first past."""
        self._count, self._step = 0, self._logits_and_token
        if mode == "torch.compile":
            self._step = torch.compile(self._step, dynamic=True)
        elif mode == "CUDA graph":
            # With a graph for each length, attention needs no mask, and has its quickest kernel.
            graphs, results = {}, {}
            for position in range(self.model.past, self.model.past + TOKENS):
                self._step(position)
                graphs[position] = torch.cuda.CUDAGraph()
                with torch.cuda.stream(torch.cuda.Stream()):
                    graphs[position].capture_begin()
                    results[position] = self._step(position)
                    graphs[position].capture_end()
            self._step = lambda position: graphs[position].replay() or results[position]

    def __call__(self):
        step, self._count = self._count % TOKENS, self._count + 1
        self._token.fill_(step)
        self.logits, token = self._step(self.model.past + step)
        return token.item()

    def _matrix(self, depth, outputs):
        if not self.model.is_packed:
            return self._window(depth, outputs).T
        packed = self._window(outputs, depth // BLOCK, BLOCK // 2, is_packed=True)
        scales = self._window(outputs, depth // BLOCK, 1) / 4
        fields = torch.stack([packed & 15, packed >> 4], 3).flatten(2)
        return ((fields.to(scales.dtype) - 8) * scales).flatten(1)

    def _dense(self, depth, *outputs):
        matrix = torch.cat([self._matrix(depth, n) for n in outputs]).contiguous()
        return (matrix,) if self.model.is_llama else (matrix, self._window(*outputs).clone())

    def _norm(self):
        gain = 1 + self._window(self.model.width)
        return (gain,) if self.model.is_llama else (gain, self._window(self.model.width).clone())

    def _logits_and_token(self, position):
        model, linear = self.model, functional.linear
        norm = functional.rms_norm if model.is_llama else functional.layer_norm
        x = functional.embedding(self._token, self._table)
        if not model.is_llama:
            x = x + self._positions[position]
        for i, (first_norm, attend, mix, second_norm, widen, narrow) in enumerate(self._layers):
            heads = linear(norm(x, [model.width], *first_norm, eps=1e-5), *attend)
            heads = turned = heads.view(3, 1, model.heads, 1, model.depth)
            if model.is_llama:
                first, second = heads[:2].chunk(2, 4)
                swapped = torch.cat([-second, first], 4)
                turned = torch.addcmul(
                    heads[:2] * self._cos[position], swapped, self._sin[position]
                )
            keys, values = (cache[:, :, : position + 1] for cache in self._caches[2 * i :][:2])
            keys[:, :, -1:], values[:, :, -1:] = turned[1], heads[2]
            mixed = functional.scaled_dot_product_attention(turned[0], keys, values)
            x = x + linear(mixed.reshape(1, model.width), *mix)
            h = linear(norm(x, [model.width], *second_norm, eps=1e-5), *widen)
            if model.is_llama:
                h = functional.silu(h[:, : model.hidden]) * h[:, model.hidden :]
            else:
                h = functional.gelu(h, approximate="tanh")
            x = x + linear(h, *narrow)
        logits = linear(norm(x, [model.width], *self._last_norm, eps=1e-5), *self._head)
        return logits, logits.argmax(1)
