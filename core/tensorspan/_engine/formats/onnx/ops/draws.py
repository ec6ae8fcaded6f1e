"""Ops that draw random numbers. A seed makes every new session repeat the same draws."""

from __future__ import annotations

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    as_scalar,
    integers,
    shape_of,
    widened,
)
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, random
from tensorspan._engine.ops.sources import constant
from tensorspan.dtypes import DType
from tensorspan.errors import require


def _seed(node: Node) -> int | None:
    """Some seeds are floats, whose bits then serve, so that 0.1 and 0.2 are different seeds."""
    seed: float | int | None = node.get("seed")
    return int(np.float32(seed).view(np.uint32)) if isinstance(seed, float) else seed


def _dtype(node: Node, like: Tensor | None) -> DType:
    return (
        like.dtype
        if like is not None and "dtype" not in node.attributes
        else dtype_for(node["dtype"])
    )


def _shape(node: Node, like: Tensor | None) -> Tensor:
    return integers(node["shape"]) if like is None else shape_of(like)


@builds("RandomUniform", "RandomUniformLike")
def _random_uniform(node: Node, like: Tensor | None = None) -> Tensor:
    dtype = _dtype(node, like)
    require(dtype.is_floating, f"it cannot draw numbers of dtype {dtype.name}")
    return random.random_uniform(_shape(node, like), node["low"], node["high"], dtype, _seed(node))


@builds("RandomNormal", "RandomNormalLike")
def _random_normal(node: Node, like: Tensor | None = None) -> Tensor:
    shape, dtype = _shape(node, like), _dtype(node, like)
    return random.random_normal(shape, node["mean"], node["scale"], dtype, _seed(node))


def _happens(node: Node, shape: Tensor, probability: Tensor) -> Tensor:
    wide = widened(probability)
    return random.random_uniform(shape, dtype=wide.dtype, seed=_seed(node)) < wide


@builds("Bernoulli")
def _bernoulli(node: Node, x: Tensor) -> Tensor:
    """ONNX's function body gives 1 with the probability 1 - x, against the op's description."""
    return math.cast(_happens(node, shape_of(x), x), _dtype(node, x))


@builds("Multinomial")
def _multinomial(node: Node, logits: Tensor) -> Tensor:
    dtype = dtype_for(node["dtype"])
    return random.multinomial(logits, node["sample_size"], _seed(node), output_dtype=dtype)


@builds("Dropout")
def _dropout(
    node: Node, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    if training is None or (training.spec.is_known and not training.spec.item()):
        if not node.wants(1):
            return [x]
        return [x, array.ones(shape_of(x), dtypes.bool if node.opset >= 10 else x.dtype)]
    wide = widened(x)
    rate = constant(0.5, wide.dtype) if ratio is None else math.cast(as_scalar(ratio), wide.dtype)
    share = 1 - math.select_v2(as_scalar(training), rate, 0)
    is_kept = _happens(node, shape_of(x), share)
    return [math.cast(math.select_v2(is_kept, wide / share, 0), x.dtype), is_kept]
