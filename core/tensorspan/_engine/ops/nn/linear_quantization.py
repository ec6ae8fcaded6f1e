"""The parts of linear quantization, in which a number is `(code - zero_point) * scale`."""

from __future__ import annotations

import math

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

# float32 holds every integer up to this one.
_EXACT_IN_FLOAT32 = 2**24


@register
class SpreadOverAxis(Op):
    """Shapes scales or zero points so that they broadcast against the tensor `x` that they serve.

    One element serves all of `x`. Otherwise, without a `block_size`, a vector has an element for
    each position along `axis`. With one, `values` has the shape of `x`, except that each element
    serves `block_size` neighbours along `axis`. The last block may be shorter.
    """

    signature = "values: T, x: U -> T"
    axis: int
    block_size: int = 0

    def infer(self, values: Spec, x: Spec) -> Shape:
        require(self.block_size >= 0, f"block_size must not be negative, but is {self.block_size}")
        count = shapes.product(values.dims)
        if count in (1, None):
            return () if count else None
        axis = shapes.normalize_axis(self.axis, x.rank)
        size = x.dims[axis]
        if not self.block_size:
            wanted: Shape = (size,)
            result: Shape = (count, *[1] * (x.rank - 1 - axis))
        else:
            blocks = None if size is None else -(-size // self.block_size)
            wanted, result = (*x.dims[:axis], blocks, *x.dims[axis + 1 :]), x.dims
        require(
            shapes.compatible(values.shape, wanted),
            f"the scales and zero points of {shapes.show(x.shape)} along axis {axis} must have "
            f"shape {shapes.show(wanted)} or be scalars, but have {shapes.show(values.shape)}",
        )
        return result

    def lower(self, values: Array, x: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        axis = shapes.normalize_axis(self.axis, x.rank)
        if not self.block_size:
            return values.reshape([values.size, *[1] * (x.rank - 1 - axis)])
        before, blocks, after = x.shape[:axis], values.shape[axis], x.shape[axis + 1 :]
        size = min(self.block_size, x.shape[axis])
        repeated = values.reshape([*before, blocks, 1, *after])
        repeated = repeated.broadcast_to([*before, blocks, size, *after])
        repeated = repeated.reshape([*before, blocks * size, *after])
        if repeated.shape == x.shape:
            return repeated
        return repeated[(*[slice(None)] * axis, slice(x.shape[axis]))]


@register
class ByteMatMul(Op):
    """The exact int32 product of `a - a_zero` [..., M, K] and `b - b_zero` [..., K, N].

    The operands are int8 or uint8. `a_zero` is one number or one for each row, as [M] or
    [..., M, 1]. `b_zero` is one number or one for each column, as [N] or [..., 1, N].
    """

    signature = "a: T1=integer, b: T2=integer, a_zero: T1, b_zero: T2 -> product: int32"
    differentiable = False

    def infer(self, a: Spec, b: Spec, a_zero: Spec, b_zero: Spec) -> Shape:
        require(a.dtype.itemsize == b.dtype.itemsize == 1, "the matrices must be int8 or uint8")
        require(min(a.rank, b.rank) >= 2, "matrices must have rank 2 or more")
        shapes.merge_dims(a.dims[-1], b.dims[-2], "the inner sizes")
        return (*shapes.broadcast(a.dims[:-2], b.dims[:-2]), a.dims[-2], b.dims[-1])

    def lower(self, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
        a_zero = a_zero[:, None] if a_zero.rank == 1 else a_zero
        a_zero.broadcast_to([*a.shape[:-1], 1])  # These two lines only check the shapes.
        b_zero.broadcast_to([*b.shape[:-2], 1, b.shape[-1]])
        centred = a.astype(np.float32) - a_zero.astype(np.float32)
        product = _exact_product(centred, b)
        if b_zero.is_known and not b_zero.value().any():
            return product
        # `b` is usually the larger operand, so its zero point is taken out of the result instead.
        row_sums = p.reduce_sum(centred.astype(np.int32), [-1], keepdims=True)
        return product - row_sums * b_zero.astype(np.int32)


def _exact_product(a: Array, b: Array) -> Array:
    """Multiply `a`, whole float32 numbers within ±255, by the bytes `b`, giving int32.

    Devices multiply floats far more quickly than integers. So the inner axis is cut into parts that
    are too short for a float32 sum to be rounded, and the parts' results are added as integers.
    """
    depth, columns = b.shape[-2:]
    longest = _EXACT_IN_FLOAT32 // (255 * (128 if b.dtype == np.int8 else 255))
    if depth <= longest:
        return p.matmul(a, b.astype(np.float32)).astype(np.int32)
    if b.rank == 2 and a.rank > 2:  # One tall product is quicker than a batch of short ones.
        tall = _exact_product(a.reshape([math.prod(a.shape[:-1]), depth]), b)
        return tall.reshape([*a.shape[:-1], columns])
    parts = -(-depth // longest)
    length = -(-depth // parts)
    padding = (0, parts * length - depth)
    a = p.pad(a, [*[(0, 0)] * (a.rank - 1), padding]).reshape([*a.shape[:-1], parts, length])
    b = p.pad(b, [*[(0, 0)] * (b.rank - 2), padding, (0, 0)])
    b = b.reshape([*b.shape[:-2], parts, length, columns]).astype(np.float32)
    a = a.transpose([*range(a.rank - 3), a.rank - 2, a.rank - 3, a.rank - 1])
    return p.reduce_sum(p.matmul(a, b).astype(np.int32), [-3])
