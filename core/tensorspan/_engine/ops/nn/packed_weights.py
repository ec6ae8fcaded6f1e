"""Products with weights that are quantised in blocks and packed into bytes."""

from __future__ import annotations

import math

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes, transformer_ops
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


@register
class PackedMatMul(Op):
    """The product of an input [..., `depth`] and the transpose of weights [`outputs`, `depth`].

    The weights, scales and zero points are laid out as for the program op `packed_matmul`, but may
    be flattened, and the last block of a row may reach past `depth`. The zero points are optional.
    With `adjoint`, the weights are not transposed. Only the input has a gradient.
    """

    signature = "input: T=float, packed: uint8, scales: T, zero_points: *Tzero -> T"
    depth: int
    outputs: int
    bits: int
    block_size: int
    adjoint: bool = False

    def infer(self, x: Spec, *others: Spec) -> Shape:
        is_whole = self.block_size > 0 and self.block_size * self.bits % 8 == 0
        require(is_whole, f"a block of {self.block_size} weights must fill a number of bytes")
        require(x.rank, "the input must not be a scalar")
        taken, given = (self.outputs, self.depth) if self.adjoint else (self.depth, self.outputs)
        shapes.merge_dims(x.dims[-1], taken, "the inner sizes")
        return (*x.dims[:-1], given)

    def lower(self, x: Array, packed: Array, scales: Array, *zero_points: Array) -> Array:
        blocks, leading = -(-self.depth // self.block_size), x.shape[:-1]
        packed = packed.reshape([self.outputs, blocks, self.block_size * self.bits // 8])
        scales, zeros = scales.reshape([self.outputs, blocks]), None
        for given in zero_points:
            count = (blocks * self.bits + 7) // 8 if given.dtype == np.uint8 else blocks
            zeros = given.reshape([self.outputs, count])
        rows = x.reshape([math.prod(leading), x.shape[-1]])
        if self.adjoint:
            weights = transformer_ops.dequantized(packed, scales, zeros, self.bits)[:, : self.depth]
            product = p.matmul(rows.astype(weights.dtype), weights).astype(x.dtype)
        else:
            rows = p.pad(rows, [(0, 0), (0, blocks * self.block_size - self.depth)])
            product = transformer_ops.packed_matmul(rows, packed, scales, zeros, bits=self.bits)
        return product.reshape([*leading, product.shape[1]])

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return PackedMatMul(**{**self.attrs, "adjoint": not self.adjoint})(grad, *op.inputs[1:])
