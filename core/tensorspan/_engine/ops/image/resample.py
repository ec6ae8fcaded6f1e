"""Resampling along any axes, with all the ways of ONNX's `Resize` to place and blend samples.

Positions and weights are computed by program ops, so that one plan serves images of every size.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.array.operands import concrete, counts
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NumpyDType
from tensorspan.errors import require

_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "coordinate_transformation_mode": (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
}
_MOST_UNROLLED_TAPS = 4
# A position this close to halfway between two elements is a tie, as it is for onnxruntime.
_TIE_MARGIN = 1e-6


def cubic_weight(distance: Any, slope: float) -> tuple[Any, Any]:
    """Return Keys's cubic as it is for a distance up to 1, and as it is from 1 to 2."""
    near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * slope


@dataclass(frozen=True)
class _Stretch:
    """One axis, whose `size` elements become `count` samples. Its scale is `more` / `less`."""

    axis: int
    size: int
    count: int
    more: int
    less: int
    span: tuple[Array, Array] | None = None
    """The part of the axis that is sampled, from 0 to 1, if the op crops."""

    def scale(self, dtype: NumpyDType) -> Array:
        return p.full((), self.more, dtype) / p.full((), self.less, dtype)


def _scaled(axis: int, size: int, scale: float) -> _Stretch:
    """The count is `size * scale` in float32, rounded down, as onnxruntime has it."""
    require(0 < scale < 2**31, f"a scale must be positive and finite, but is {scale}")
    ratio = Fraction(scale).limit_denominator(1000)
    # Integer arithmetic keeps a size symbolic. It agrees unless the scale is well below the ratio.
    if np.float32(float(ratio)) == scale and ratio - Fraction(scale) < ratio / 2**25:
        return _Stretch(
            axis, size, size * ratio.numerator // ratio.denominator, *ratio.as_integer_ratio()
        )
    return _Stretch(
        axis, size, int(np.float32(scale) * np.float32(int(size))), *scale.as_integer_ratio()
    )


class _Resampling(Op):
    """The attributes have the names and the meanings that ONNX gives them.

    The nearest mode "simple" is that of opset 10, which rounds up only where it shrinks an axis.
    One of the inputs `scales` and `sizes` is empty, and so is `roi` unless the op crops.
    """

    axes: tuple[int, ...] = ()
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    keep_aspect_ratio_policy: str = "stretch"
    antialias: bool = False
    exclude_outside: bool = False
    cubic_coeff_a: float = -0.75
    extrapolation_value: float = 0.0

    def _listed_axes(self, x: Spec) -> list[int]:
        axes = [shapes.normalize_axis(axis, x.rank) for axis in self.axes or range(x.rank)]
        require(len(set(axes)) == len(axes), f"{list(self.axes)} names an axis twice")
        return axes

    def _stretches(self, x: Spec, scales: Spec, sizes: Spec) -> list[_Stretch]:
        """Return the change to each listed axis whose sizes are known."""
        axes = self._listed_axes(x)
        if None in scales.dims or None in sizes.dims:
            raise NotKnown(sizes if None in sizes.dims else scales)
        require((0 in scales.dims) != (0 in sizes.dims), "it needs either scales or sizes")
        if 0 in sizes.dims:
            require(scales.shape == (len(axes),), f"it needs {len(axes)} scales")
            scaled = zip(axes, scales.value().tolist(), strict=True)
            return [_scaled(i, n, scale) for i, scale in scaled if (n := x.dims[i]) is not None]
        wanted = zip(axes, counts(sizes, "the sizes", len(axes)), strict=True)
        found = [
            _Stretch(i, size, count, count, size)
            for i, count in wanted
            if (size := x.dims[i]) is not None and count is not None
        ]
        require(all(s.size or not s.count for s in found), "an empty axis cannot be made longer")
        if self.keep_aspect_ratio_policy == "stretch":
            return found
        if len(found) < len(axes):
            return []
        require(all(s.size for s in found), "an empty input has no aspect ratio")
        more, less = found[0].more, found[0].less
        for s in found[1:]:
            if (s.more * less < more * s.less) == (self.keep_aspect_ratio_policy == "not_larger"):
                more, less = s.more, s.less
        return [
            _Stretch(s.axis, s.size, (2 * s.size * more + less) // (2 * less), more, less)
            for s in found
        ]

    def result_shape(self, x: Spec, scales: Spec, sizes: Spec) -> Shape:
        """Return the shape of the resampled `x`, as far as it is known."""
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            require(value in choices, f"'{name}' must be one of {list(choices)}, not {value!r}")
        dims = dict(enumerate(x.dims)) | dict.fromkeys(self._listed_axes(x))
        try:
            if 0 in scales.dims and self.keep_aspect_ratio_policy == "stretch":
                dims.update(zip(self._listed_axes(x), sizes.peek(), strict=False))
            dims.update((s.axis, s.count) for s in self._stretches(x, scales, sizes))
        except NotKnown:
            pass
        return tuple(dims.values())

    def changes(self, x: Array, roi: Array, scales: Array, sizes: Array) -> list[_Stretch]:
        """Return the axes that have to be resampled."""
        if 0 not in sizes.shape:
            sizes.ints()
        stretches = self._stretches(x, scales, sizes)
        if self.coordinate_transformation_mode != "tf_crop_and_resize" or not roi.size:
            return [s for s in stretches if s.more != s.less]
        require(roi.shape == (2 * len(stretches),), f"roi must hold {2 * len(stretches)} numbers")
        ends = roi.reshape([2, len(stretches)])
        return [
            _Stretch(s.axis, s.size, s.count, s.more, s.less, (ends[0, i], ends[1, i]))
            for i, s in enumerate(stretches)
            if not roi.is_known
            or s.more != s.less
            or list(roi.value()[i :: len(stretches)]) != [0, 1]
        ]

    def _positions(self, stretch: _Stretch, dtype: NumpyDType) -> Array:
        """Return where each sample lies in the input, with onnxruntime's order of rounding."""
        mode, scale = self.coordinate_transformation_mode, stretch.scale(dtype)
        samples = p.iota(stretch.count, dtype)
        size, count = (p.full((), number, dtype) for number in (stretch.size, stretch.count))
        if mode == "asymmetric":
            return samples / scale
        if mode == "align_corners":
            return samples * (size - 1) / p.maximum(count - 1, 1)
        if mode == "tf_crop_and_resize":
            start, end = (x.astype(dtype) for x in stretch.span or (p.iota(2)[0], p.iota(2)[1]))
            spread = start * (size - 1) + samples * (end - start) * (size - 1) / (count - 1)
            return p.select(count > 1, spread, (start + end) * 0.5 * (size - 1))
        centres = (samples + 0.5) / scale
        if mode == "tf_half_pixel_for_nn":
            return centres
        if mode == "half_pixel_symmetric":
            return size / 2 * (1 - count / (scale * size)) + centres - 0.5
        return (
            p.select(count > 1, centres - 0.5, 0) if mode == "pytorch_half_pixel" else centres - 0.5
        )

    def _nearest(self, stretch: _Stretch, positions: Array) -> Array:
        before = p.floor(positions)
        match self.nearest_mode:
            case "round_prefer_floor":
                return p.select(positions - before > 0.5 + _TIE_MARGIN, before + 1, before)
            case "round_prefer_ceil":
                return p.select(positions - before >= 0.5 - _TIE_MARGIN, before + 1, before)
            case "simple" if stretch.more < stretch.less:
                return p.ceil(positions)
        return p.ceil(positions) if self.nearest_mode == "ceil" else before

    def taps(self, stretch: _Stretch, dtype: NumpyDType) -> tuple[Array, Array]:
        """Return the elements that each sample blends, and their weights. Both are [taps, count].

        The indices may be out of range. A gather then reads the nearest edge.
        """
        if self.mode == "nearest":
            indices = self._nearest(stretch, self._positions(stretch, np.dtype(np.float32)))[None]
            return indices.astype(np.int32), p.full(indices.shape, 1, dtype)
        positions, radius = self._positions(stretch, dtype), 1 if self.mode == "linear" else 2
        is_blurred = self.antialias and stretch.more < stretch.less
        if is_blurred:
            radius = -(-radius * stretch.less // stretch.more)
        places = (
            p.floor(positions)
            + (p.iota(2 * radius) + p.full((), 1 - radius, np.int32)).astype(dtype)[:, None]
        )
        distance = abs(places - positions)
        if is_blurred:
            distance *= stretch.scale(dtype)
        if self.mode == "linear":
            weights = p.maximum(1 - distance, 0)
        else:
            near, far = cubic_weight(distance, self.cubic_coeff_a)
            weights = p.select(distance <= 1, near, p.select(distance < 2, far, 0))
        if self.exclude_outside:
            inside = (places >= 0) & (places < p.full((), stretch.size, dtype))
            weights = p.select(inside, weights, 0)
        if self.exclude_outside or is_blurred:
            weights /= p.reduce_sum(weights, [0])
        return places.astype(np.int32), weights

    def cropped(self, x: Array, stretches: list[_Stretch], value: float) -> Array:
        """Put `value` in place of the samples that a crop takes from beyond the input."""
        for stretch in stretches:
            if stretch.span:
                positions = self._positions(stretch, np.dtype(np.float32))
                inside = (positions >= 0) & (positions <= p.full((), stretch.size - 1, np.float32))
                x = p.select(
                    _along(inside, x, stretch.axis),
                    x,
                    p.full((), value, np.float32).astype(x.dtype),
                )
        return x


def _along(table: Array, x: Array, axis: int) -> Array:
    """Shape a table so that its last axis lines up with `axis` of `x`."""
    return table.reshape([*table.shape, *[1] * (x.rank - 1 - axis)])


@register
class Resample(_Resampling):
    """The input, resized along `axes` by `scales` or to `sizes`."""

    signature = "input: T=plain, roi: Troi=float, scales: float32, sizes: int64 -> T"

    def infer(self, x: Spec, roi: Spec, scales: Spec, sizes: Spec) -> Shape:
        return self.result_shape(x, scales, sizes)

    def _blended(self, x: Array, stretch: _Stretch) -> Array:
        axis, (indices, weights) = stretch.axis, self.taps(stretch, x.dtype)
        weights = _along(weights, x, axis)
        if indices.shape[0] > _MOST_UNROLLED_TAPS:
            return p.reduce_sum(p.gather(x, indices, axis) * weights, [axis])
        met = [p.gather(x, indices[tap], axis) for tap in range(indices.shape[0])]
        if len(met) == 2:  # In this form, equal neighbours give exactly their own value.
            return met[0] + (met[1] - met[0]) * weights[1]
        return functools.reduce(operator.add, (y * weights[tap] for tap, y in enumerate(met)))

    def lower(self, x: Array, *settings: Array) -> Array:
        stretches, dtype = self.changes(x, *settings), x.dtype
        if any(not stretch.count for stretch in stretches) or not x.size:
            return p.full(concrete(self.infer(x, *settings)), 0, dtype)
        if self.mode == "nearest":
            for stretch in reversed(stretches):
                x = p.gather(x, self.taps(stretch, np.dtype(np.float32))[0][0], stretch.axis)
            return self.cropped(x, stretches, self.extrapolation_value)
        is_integer = dtypes.is_integer(dtype)
        x = x.astype(np.promote_types(dtype, np.float32)) if is_integer else widened(x)
        x = functools.reduce(self._blended, reversed(stretches), x)
        # onnxruntime truncates the integers of a plain linear blend, and rounds the others.
        if is_integer and (self.antialias or self.mode == "cubic"):
            x = p.minimum(p.maximum(p.rint(x), p.lowest(dtype)), p.highest(dtype))
        return self.cropped(x.astype(dtype), stretches, self.extrapolation_value)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [ResampleGrad(**self.attrs)(grad, *op.inputs)]


@register
class ResampleGrad(_Resampling):
    """The gradient of `Resample` for its input, of which only the shape is used."""

    signature = "grad: T=float, input: T, roi: Troi=float, scales: float32, sizes: int64 -> T"

    def infer(self, grad: Spec, x: Spec, *settings: Spec) -> Shape:
        return x.shape

    def lower(self, grad: Array, x: Array, *settings: Array) -> Array:
        stretches = self.changes(x, *settings)
        grad = self.cropped(widened(grad), stretches, 0)
        for stretch in stretches:
            order = list(range(grad.rank))
            order[0], order[stretch.axis] = stretch.axis, 0
            samples, (indices, weights) = grad.transpose(order), self.taps(stretch, grad.dtype)
            rest = samples.shape[1:]
            shares = (samples * _along(weights, samples, 0)).reshape([indices.size, *rest])
            rows = p.minimum(p.maximum(indices, 0), p.full((), stretch.size - 1, np.int32))
            zeros = p.full([stretch.size, *rest], 0, grad.dtype)
            grad = p.scatter(zeros, rows.reshape([rows.size]), shares, "add").transpose(order)
        return grad.astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        linear: dict[str, Any] = {**self.attrs, "extrapolation_value": 0.0}
        return [Resample(**linear)(grad, *op.inputs[2:])]
