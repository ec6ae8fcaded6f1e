"""The several forms in which onnxruntime's attention ops are told which keys are padding."""

from __future__ import annotations

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import UnimplementedError


@register
class VisibleKeys(Op):
    """The bool mask [batch, 1, queries or 1, keys] of the keys that are not padding.

    `mask` is [batch, keys] or [batch, queries, keys], and above 0 for a real key. Or it is a vector
    of the position at which each item's keys end, perhaps followed by those at which they start.
    `key` is [batch, heads, keys, depth], and only its shape is used.
    """

    signature = "mask: int32, key: T -> bool"
    differentiable = False

    def infer(self, mask: Spec, key: Spec) -> Shape:
        return (None, 1, None, None)

    def lower(self, mask: Array, key: Array) -> Array:
        batch, _, keys, _ = key.shape
        if mask.rank in (2, 3):
            queries = mask.shape[1] if mask.rank == 3 else 1
            return (mask > 0).reshape([mask.shape[0], 1, queries, mask.shape[-1]])
        if mask.shape == (batch,):
            return p.iota(keys) < mask.reshape([batch, 1, 1, 1])
        if mask.shape == (2 * batch,):
            ends, starts = (mask.reshape([2, batch, 1, 1, 1])[i] for i in (0, 1))
            return (p.iota(keys) < ends) & (p.iota(keys) >= starts)
        raise UnimplementedError(
            f"a padding mask of shape {shapes.show(mask.shape)} is not supported"
        )
