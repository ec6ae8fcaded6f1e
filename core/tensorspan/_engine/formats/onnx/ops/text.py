"""Ops on strings and tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    integers,
)
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.math.arithmetic import AddV2
from tensorspan._engine.ops.sources import constant
from tensorspan._engine.ops.text import strings
from tensorspan._engine.ops.text.patterns import StaticRegexFullMatch
from tensorspan._engine.ops.text.vocabularies import CountNgrams


def string_constant(texts: Sequence[str]) -> Tensor:
    """Return the strings of an attribute as a vector."""
    return constant(list(map(strings.encoded, texts)), dtypes.string)


@builds("StringConcat")
def _string_concat(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return AddV2()(x, y)


@builds("StringSplit")
def _string_split(node: Node, x: Tensor) -> list[Tensor]:
    split = strings.SplitStrings(
        delimiter=node.get("delimiter", ""), maxsplit=node.get("maxsplit", -1)
    )
    return split.apply(x).outputs


@builds("StringNormalizer")
def _string_normalizer(node: Node, x: Tensor) -> Tensor:
    """Case follows Unicode's rules, whatever the node's locale."""
    return strings.NormalizeStrings(
        stopwords=tuple(node.get("stopwords", ())),
        is_case_sensitive=bool(node["is_case_sensitive"]),
        case=node["case_change_action"],
    )(x)


@builds("RegexFullMatch")
def _regex_full_match(node: Node, x: Tensor) -> Tensor:
    return StaticRegexFullMatch(pattern=node.get("pattern", ""))(x)


@builds("TfIdfVectorizer")
def _tf_idf_vectorizer(node: Node, x: Tensor) -> Tensor:
    if x.dtype is dtypes.string:
        pool = string_constant(node["pool_strings"])
    else:
        x, pool = math.cast(x, dtypes.int64), integers(node["pool_int64s"])
    columns = tuple(node["ngram_indexes"])
    counts = CountNgrams(
        starts=tuple(node["ngram_counts"]),
        columns=columns,
        min_length=node["min_gram_length"],
        max_length=node["max_gram_length"],
        max_skip=node["max_skip_count"],
    )(x, pool)
    if node.choose("mode", {"TF": False, "TFIDF": False, "IDF": True}):
        counts = math.minimum(counts, 1)
    weights = node.get("weights")
    if node["mode"] == "TF" or not weights:
        return counts
    by_column = np.zeros(max(columns) + 1, np.float32)
    by_column[list(columns)] = weights
    return counts * by_column
