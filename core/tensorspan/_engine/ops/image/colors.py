"""The colour ops that imported graphs hold in their preprocessing. Channels come last."""

from __future__ import annotations

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


def _hue_and_extremes(rgb: Array) -> tuple[Array, Array, Array]:
    """The hue in turns from red, and the weakest and the strongest channel."""
    red, green, blue = (rgb[..., i : i + 1] for i in range(3))
    low, high = p.minimum(p.minimum(red, green), blue), p.maximum(p.maximum(red, green), blue)
    spread = high - low
    sixths = p.select(p.equal(green, high), (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = p.select(p.equal(red, high), (green - blue) / spread, sixths)
    return p.select(spread > 0, sixths / 6 % 1, 0), low, high


def _saturation(low: Array, high: Array) -> Array:
    return p.select(high > 0, (high - low) / high, 0)


def _rgb(hue: Array, low: Array, high: Array) -> Array:
    sixths = hue * 6
    ramps = p.concat([abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)], -1)
    return low + (high - low) * _unit(ramps)


def _unit(x: Array) -> Array:
    return p.minimum(p.maximum(x, 0), 1)


class _OfPixels(Op):
    signature = "images: T=float -> T"

    def infer(self, images: Spec, *amount: Spec) -> Shape:
        require(images.dims[-1:] in ((3,), (None,)), "the images must have 3 channels")
        for number in amount:
            number.with_rank(0, "the adjustment")
        return images.shape

    def lower(self, images: Array, *amount: Array) -> Array:
        wide = widened(images)
        return self.mapped(wide, *(x.astype(wide.dtype) for x in amount)).astype(images.dtype)

    def mapped(self, pixels: Array, *amount: Array) -> Array:
        raise NotImplementedError


@register
class RGBToHSV(_OfPixels):
    def mapped(self, pixels: Array, *amount: Array) -> Array:
        hue, low, high = _hue_and_extremes(pixels)
        return p.concat([hue, _saturation(low, high), high], -1)


@register
class HSVToRGB(_OfPixels):
    def mapped(self, pixels: Array, *amount: Array) -> Array:
        hue, saturation, high = (pixels[..., i : i + 1] for i in range(3))
        return _rgb(hue, high * (1 - saturation), high)


@register
class AdjustHue(_OfPixels):
    signature = "images: T=float, delta: float32 -> T"

    def mapped(self, pixels: Array, *amount: Array) -> Array:
        hue, low, high = _hue_and_extremes(pixels)
        return _rgb((hue + amount[0]) % 1, low, high)


@register
class AdjustSaturation(_OfPixels):
    signature = "images: T=float, scale: float32 -> T"

    def mapped(self, pixels: Array, *amount: Array) -> Array:
        hue, low, high = _hue_and_extremes(pixels)
        return _rgb(hue, high * (1 - _unit(_saturation(low, high) * amount[0])), high)


@register
class AdjustContrastv2(_OfPixels):
    signature = "images: T=float, contrast_factor: float32 -> T"

    def infer(self, images: Spec, *amount: Spec) -> Shape:
        amount[0].with_rank(0, "the factor")
        require(images.rank >= 3, "the images must be [..., height, width, channels]")
        return images.shape

    def mapped(self, pixels: Array, *amount: Array) -> Array:
        mean = p.reduce_sum(pixels, [-3, -2], keepdims=True) / (pixels.shape[-3] * pixels.shape[-2])
        return (pixels - mean) * amount[0] + mean
