"""The ops that describe tensors for TensorBoard. Each gives a serialised `Summary` message."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.image.codecs import EncodePng
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidArgumentError, UnavailableError, require


def from_tensorboard(module: str) -> Any:
    try:
        return importlib.import_module(f"tensorboard.{module}")
    except ImportError as error:
        raise UnavailableError(
            f"summaries need TensorBoard ({error}); run: pip install tensorboard"
        ) from None


def summary_class() -> Any:
    return from_tensorboard("compat.proto.summary_pb2").Summary


def parse_summary(data: bytes) -> Proto:
    try:
        return summary_class().FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"{data!r:.60} is not the result of a summary op") from None


def _serialised(values: list[Any]) -> NDArray:
    return np.array(summary_class()(value=values).SerializeToString(), object)


def _text(tag: bytes) -> str:
    return tag.decode(errors="replace")


class SummaryOp(HostOp):
    differentiable = False


@register
class ScalarSummary(SummaryOp):
    signature = "tags: string, values: T=number -> summary: string"

    def infer(self, tags: Spec, values: Spec) -> Shape:
        shapes.merge(tags.shape, values.shape)
        return ()

    def run(self, tags: NDArray, values: NDArray) -> NDArray:
        pairs = zip(tags.flat, values.flat, strict=True)
        return _serialised([{"tag": _text(tag), "simple_value": float(x)} for tag, x in pairs])


@functools.cache
def _bucket_limits() -> NDArray:
    """TensorFlow's: each is a tenth above the one before, from 1e-12 to 1e20, with both signs."""
    positive = np.append(np.cumprod([1e-12] + [1.1] * 773), sys.float_info.max)
    return np.concatenate([-positive[::-1], [0], positive])


@register
class HistogramSummary(SummaryOp):
    signature = "tag: string, values: T=number -> summary: string"

    def infer(self, tag: Spec, values: Spec) -> Shape:
        return tag.with_rank(0, "the tag")

    def run(self, tag: NDArray, values: NDArray) -> NDArray:
        name, values, limits = _text(tag.item()), values.astype(float).ravel(), _bucket_limits()
        if not np.isfinite(values).all():
            kind = "NaN" if np.isnan(values).any() else "Inf"
            raise InvalidArgumentError(f"the histogram '{name}' was given {kind}")
        counts = np.bincount(np.searchsorted(limits[:-1], values, "right"), minlength=len(limits))
        # A run of empty buckets is written as its last one.
        kept = (counts > 0) | np.append(counts[1:] > 0, True)
        histogram = {
            "min": values.min(initial=limits[-1]),
            "max": values.max(initial=limits[0]),
            "num": values.size,
            "sum": values.sum(),
            "sum_squares": values @ values,
            "bucket_limit": limits[kept].tolist(),
            "bucket": counts[kept].tolist(),
        }
        return _serialised([{"tag": name, "histo": histogram}])


class ImageSummary(SummaryOp):
    """It is not registered, because it lacks the attribute `bad_color` that files may hold."""

    signature = "tag: string, tensor: T=number -> summary: string"
    max_images: int = 3

    def infer(self, tag: Spec, images: Spec) -> Shape:
        channels = images.with_rank(4, "the images")[3]
        require(channels in (None, 1, 3, 4), "the images must have 1, 3 or 4 channels")
        require(images.dtype == np.uint8 or images.dtype.kind == "f", "use uint8 or float images")
        require(self.max_images > 0, "max_outputs must be at least 1")
        return tag.with_rank(0, "the tag")

    def run(self, tag: NDArray, images: NDArray) -> NDArray:
        values = []
        for index, image in enumerate(images[: self.max_images]):
            fields = dict(zip(("height", "width", "colorspace"), image.shape, strict=True))
            fields["encoded_image_string"] = EncodePng().run(_as_bytes(image)).item()
            ending = f"/image/{index}" if self.max_images > 1 else "/image"
            values.append({"tag": _text(tag.item()) + ending, "image": fields})
        return _serialised(values)


def _as_bytes(image: NDArray) -> NDArray:
    """Scale floats to fill a byte, with 0 at 128 if any is negative. Non-finite pixels turn red."""
    if image.dtype == np.uint8:
        return image
    is_finite = np.isfinite(image).all(-1)
    finite = image[is_finite].astype(np.float32)
    scale, offset = (127, 128) if (finite < 0).any() else (255, 0)
    largest = np.abs(finite).max(initial=0)
    pixels = np.full(image.shape, (255, 0, 0, 255)[: image.shape[-1]], np.uint8)
    pixels[is_finite] = finite * (scale / largest if largest >= 1e-6 else 0) + offset
    return pixels


@register
class MergeSummary(SummaryOp):
    signature = "inputs: N * string -> summary: string"

    def infer(self, *inputs: Spec) -> Shape:
        return ()

    def run(self, *inputs: NDArray) -> NDArray:
        merged: dict[str, Proto] = {}
        for value in (
            v for array in inputs for data in array.flat for v in parse_summary(data).value
        ):
            if merged.setdefault(value.tag, value) is not value:
                raise InvalidArgumentError(
                    f"two of the merged summaries have the tag '{value.tag}'"
                )
        return _serialised(list(merged.values()))
