"""Ops that decode an image, resize it, or choose among the boxes found in it."""

from __future__ import annotations

import itertools

import numpy as np

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    as_scalar,
    integers,
)
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.image.codecs import DecodeImageBytes
from tensorspan._engine.ops.image.resample import Resample
from tensorspan._engine.ops.image.suppression import NonMaxSuppressionByClass
from tensorspan._engine.ops.sources import constant


def _no_floats() -> Tensor:
    return constant(np.zeros(0, np.float32))


@builds("Upsample", "Resize")
def _resize_by_scales(node: Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    mode = node.choose("mode", {"nearest": "nearest", "linear": "linear", "bilinear": "linear"})
    op = Resample(mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="simple")
    return op(x, _no_floats(), node["scales"] if scales is None else scales, integers([]))


@builds("Resize", since=11)
def _resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    attrs = {name: node[name] for name in node.attributes if not name.startswith("_")}
    kinds = {"axes": tuple, "antialias": bool, "exclude_outside": bool}
    op = Resample(**attrs | {name: kinds[name](attrs[name]) for name in kinds if name in attrs})
    floats = (_no_floats() if given is None else given for given in (roi, scales))
    return op(x, *floats, integers([]) if sizes is None else sizes)


@builds("ImageDecoder")
def _image_decoder(node: Node, contents: Tensor) -> Tensor:
    channels = node.choose("pixel_format", {"RGB": 3, "BGR": 3, "Grayscale": 1})
    image = DecodeImageBytes(channels=channels)(contents)
    return array.reverse(image, [2]) if node["pixel_format"] == "BGR" else image


@builds("NonMaxSuppression")
def _non_max_suppression(
    node: Node, boxes: Tensor, scores: Tensor, *given: Tensor | None
) -> Tensor:
    if node["center_point_box"]:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = array.concat([centres - halves, centres + halves], -1)
    settings = [
        default if setting is None or setting.spec.shape == (0,) else as_scalar(setting)
        for default, setting in itertools.zip_longest((0, 0.0, -np.inf), given)
    ]
    return NonMaxSuppressionByClass()(boxes, scores, *settings)
