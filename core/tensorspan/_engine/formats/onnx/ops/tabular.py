"""Ops of the domain ai.onnx.ml, which prepare tables of features and run trees on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    integers,
    range_if,
    rank_of,
    size_along,
    widened,
)
from tensorspan._engine.formats.onnx.ops.control import repeat
from tensorspan._engine.formats.onnx.ops.sizes import as_shape, reshaped
from tensorspan._engine.formats.onnx.ops.text import string_constant
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.rank_dependent import InsertAxes
from tensorspan._engine.ops.nn.softmax import Softmax
from tensorspan._engine.ops.sources import constant
from tensorspan._engine.ops.text.strings import encoded
from tensorspan._engine.ops.text.vocabularies import LookUp
from tensorspan.errors import UnimplementedError, require

_ML = "ai.onnx.ml"


@builds("ArrayFeatureExtractor", domain=_ML)
def _array_feature_extractor(node: Node, x: Tensor, columns: Tensor) -> Tensor:
    rows = InsertAxes()(x, range_if(math.equal(rank_of(x), 1)))
    return array.gather(rows, reshaped(columns, -1), axis=-1)


@builds("Binarizer", domain=_ML)
def _binarizer(node: Node, x: Tensor) -> Tensor:
    return math.cast(widened(x) > node["threshold"], x.dtype)


def _labels(node: Node, prefix: str) -> Tensor:
    """Return the keys or the values, from whichever attribute holds them."""
    names = [name for name in node.attributes if name.startswith(prefix)]
    require(len(names) == 1, f"it must have exactly one attribute for its {prefix}")
    (name,) = names
    if name.endswith("strings"):
        return string_constant(node[name])
    return integers(node[name]) if name.endswith("int64s") else constant(node[name])


@builds("LabelEncoder", since=2, domain=_ML)
def _label_encoder(node: Node, x: Tensor) -> Tensor:
    values = _labels(node, "values")
    if "default_tensor" in node.attributes:
        default = node["default_tensor"].reshape(())
    elif values.dtype is dtypes.string:
        default = encoded(node["default_string"])
    else:
        default = node["default_float" if values.dtype.is_floating else "default_int64"]
    return LookUp()(x, _labels(node, "keys"), values, constant(default, values.dtype))


# By the number of a node's mode, whether it takes its true branch if the feature is less than its
# threshold, equal to it, or greater, and if it is NaN. The last mode tests membership of a set.
_OUTCOMES = np.array(
    [[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 1, 1], [0] * 4],
    bool,
)
_MEMBERSHIP = 6
# These are ONNX's numbers. onnxruntime 1.32 takes 1 for the sigmoid and 2 for the softmax.
_TRANSFORMS: dict[int, Callable[[Tensor], Tensor]] = {0: widened, 1: Softmax(), 2: math.sigmoid}


def _members(node: Node, modes: Any) -> Any:
    """Return a row for each tree node with the members of its set, filled up with NaN."""
    listed, testers = node["membership_values"], np.flatnonzero(modes == _MEMBERSHIP)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    require(len(sets) >= len(testers), "membership_values has too few sets")
    table = np.full((len(modes), max(map(len, sets))), np.nan, listed.dtype)
    for tester, members in zip(testers, sets, strict=False):
        table[tester, : len(members)] = members
    return table


def _leaves(node: Node, x: Tensor) -> Tensor:
    """Return the leaf that each row reaches in each tree. All descend a level at each turn."""
    modes = node["nodes_modes"]
    outcomes = _OUTCOMES[modes]
    outcomes[:, 3] |= np.array(node.get("nodes_missing_value_tracks_true") or False, bool)
    # The leaf i is written as -1 - i.
    branches = [
        np.where(node[f"nodes_{side}leafs"], -1 - ids, ids)
        for side in ("true", "false")
        for ids in [np.array(node[f"nodes_{side}nodeids"], np.int64)]
    ]
    tables = [
        integers(node["nodes_featureids"]),
        constant(node["nodes_splits"]),
        *map(constant, (outcomes, *branches)),
    ]
    members = constant(_members(node, modes)) if _MEMBERSHIP in modes else None

    def descend(turn: Tensor, goes_on: Tensor, places: Tensor) -> list[Tensor]:
        inner = math.maximum(places, 0)
        feature, split, outcome, if_true, if_false = (array.gather(t, inner) for t in tables)
        value = array.gather(x, feature, axis=1, batch_dims=1)
        relations = [value < split, math.equal(value, split), value > split, math.is_nan(value)]
        holds = reduce.reduce_any(array.stack(relations, -1) & outcome, -1)
        if members is not None:
            holds |= reduce.reduce_any(
                math.equal(array.gather(members, inner), value[..., None]), -1
            )
        places = math.select_v2(places < 0, places, math.select_v2(holds, if_true, if_false))
        return [reduce.reduce_any(places >= 0), places]

    roots = node["tree_roots"]
    first = array.broadcast_to(integers(roots), as_shape([size_along(x, 0), len(roots)]))
    # A tree with a cycle stops at the limit, and then fails the run with a leaf out of range.
    _, places = repeat(
        integers(len(modes)),
        [constant(True), first],
        [(), (None, len(roots))],
        descend,
        stops_early=True,
    )
    return -1 - places


@builds("TreeEnsemble", since=5, domain=_ML)
def _tree_ensemble(node: Node, x: Tensor) -> Tensor:
    leaves, targets = _leaves(node, x), node["n_targets"]
    rows = size_along(x, 0)
    slots = (
        array.gather(integers(node["leaf_targetids"]), leaves)
        + array.range(rows)[:, None] * targets
    )
    weights = array.gather(widened(constant(node["leaf_weights"])), leaves)
    total, least, most = (
        reduce.unsorted_segment_sum,
        reduce.unsorted_segment_min,
        reduce.unsorted_segment_max,
    )
    combine = node.choose("aggregate_function", dict(enumerate([total, total, least, most])))
    scores = combine(weights, slots, rows * targets)
    if combine is not total:
        scores = math.select_v2(total(array.ones_like(slots), slots, rows * targets) > 0, scores, 0)
    elif node["aggregate_function"] == 0:
        scores /= len(node["tree_roots"])
    transform = _TRANSFORMS.get(node["post_transform"])
    if transform is None:
        raise UnimplementedError(f"the post_transform {node['post_transform']}")
    return math.cast(transform(reshaped(scores, rows, targets)), x.dtype)
