"""Limiting values and norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import InvalidTypeError

__all__ = [
    "clip_by_average_norm",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "global_norm",
]


@register
class ClipByValue(Op):
    signature = "t: T=number, clip_value_min: T, clip_value_max: T -> T"

    def infer(self, x: Spec, low: Spec, high: Spec) -> Shape:
        return shapes.merge(x.shape, *(limit.shape for limit in (low, high) if limit.shape))

    def lower(self, x: Array, low: Array, high: Array) -> Array:
        return p.maximum(p.minimum(x, high), low)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        x, low, high = op.inputs
        for_low, rest = math.route(x < low, grad)
        for_high, for_x = math.route(x > high, rest)
        return for_x, math.unbroadcast(for_low, low), math.unbroadcast(for_high, high)


def _values(t: Any) -> Tensor:
    return t.values if isinstance(t, IndexedSlices) else convert_to_tensor(t, name="t")


def _like(t: Any, values: Tensor) -> Any:
    """What `t` would be with other `_values`."""
    return (
        IndexedSlices(values, t.indices, t.dense_shape) if isinstance(t, IndexedSlices) else values
    )


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """Limit each element of `t` to the range from `clip_value_min` to `clip_value_max`."""
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:
        values = _values(t)
        clipped = math.maximum(math.minimum(values, clip_value_max), clip_value_min, scope)
        clipped.set_shape(values.shape)
        return _like(t, clipped)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """Scale `t` down, if need be, so that its L2 norm over `axes` is at most `clip_norm`."""
    with name_scope(name, "clip_by_norm", [t, clip_norm]) as scope:
        values = _values(t)
        wide = math.widened(values)
        norm = math.root_of_squares(reduce.reduce_sum(wide * wide, axes, keepdims=True))
        limit = math.maximum(_tensor_like(clip_norm, wide), 0)
        clipped = identity(math.cast(wide * limit / math.maximum(norm, limit), values.dtype), scope)
        clipped.set_shape(values.shape)
        return _like(t, clipped)


def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> Any:
    """Scale `t` down, if need be, until its L2 norm divided by its size is at most `clip_norm`."""
    with name_scope(name, "clip_by_average_norm", [t, clip_norm]) as scope:
        values = convert_to_tensor(t, name="t")
        limit = _tensor_like(clip_norm, math.widened(values))
        return clip_by_norm(values, limit * math.cast(array.size(values), limit.dtype), name=scope)


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """Return the L2 norm of the elements of all the tensors together. None entries are skipped."""
    return _global_norms(t_list, name)[0]


def _global_norms(t_list: Sequence[Any], name: str | None) -> tuple[Tensor, Tensor]:
    """The global norm in the tensors' dtype, and as it was before it was rounded to float16."""
    present = [t for t in _listed(t_list) if t is not None]
    with name_scope(name, "global_norm", present):
        values = [_values(t) for t in present]
        squares = [reduce.reduce_sum(math.square(math.widened(x))) for x in values]
        wide = math.sqrt(math.add_n(squares or [0.0]), "global_norm")
        dtype, *others = {x.dtype for x in values} or {wide.dtype}
        return wide if others else math.cast(wide, dtype), wide


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """Scale all the tensors by one factor, so that their `global_norm` is at most `clip_norm`.

    Return the list of scaled tensors, and the global norm that they had before.
    """
    tensors = _listed(t_list)
    if use_norm is None:
        norm, wide = _global_norms(tensors, name)
    else:
        norm = convert_to_tensor(use_norm)
        wide = math.widened(norm)
    with name_scope(name, "clip_by_global_norm", [norm]):
        limit = _tensor_like(clip_norm, wide)
        # The last term is NaN if the norm is infinite, so that an overflow cannot go unseen.
        scale = limit * math.minimum(1 / wide, 1 / limit) + (wide - wide)
        return [None if t is None else _like(t, _scaled(_values(t), scale)) for t in tensors], norm


def _scaled(x: Tensor, scale: Tensor) -> Tensor:
    wide = math.widened(x)
    return math.cast(wide * math.cast(scale, wide.dtype), x.dtype)


def _tensor_like(value: Any, other: Tensor) -> Tensor:
    limit = convert_to_tensor(value, name="clip_norm", preferred_dtype=other.dtype)
    return math.cast(limit, other.dtype)


def _listed(t_list: Any) -> list[Any]:
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise InvalidTypeError(f"expected a list of tensors, but got {t_list!r:.80}")
    return list(t_list)
