"""Adding summaries to a graph."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tensorspan._engine.formats.summaries import (
    HistogramSummary,
    ImageSummary,
    MergeSummary,
    ScalarSummary,
)
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.scopes import GraphKeys, get_collection, name_scope
from tensorspan._engine.graph.tensor import Tensor


def scalar(
    name: str, tensor: Any, collections: Iterable[str] | None = None, family: str | None = None
) -> Tensor:
    """Return a summary of the single number `tensor`, which TensorBoard plots as `name`."""
    return _record(ScalarSummary(), name, tensor, collections, family)


def histogram(
    name: str, values: Any, collections: Iterable[str] | None = None, family: str | None = None
) -> Tensor:
    """Return a summary of the distribution of `values`, which TensorBoard shows as `name`."""
    return _record(HistogramSummary(), name, values, collections, family)


def image(
    name: str,
    tensor: Any,
    max_outputs: int = 3,
    collections: Iterable[str] | None = None,
    family: str | None = None,
) -> Tensor:
    """Return a summary of the first `max_outputs` images in [batch, height, width, channels]."""
    return _record(ImageSummary(max_images=max_outputs), name, tensor, collections, family)


def _record(
    op: Op, name: str, values: Any, collections: Iterable[str] | None, family: str | None
) -> Tensor:
    """The tag is the node's name. A family also goes in front, as TensorBoard groups by that."""
    group = f"{_clean(family)}/" if family else ""
    with name_scope(group + _clean(name), op.type_name, [values]) as scope:
        summary = op(group + scope.removesuffix("/"), values, name=scope)
    keys = [GraphKeys.SUMMARIES] if collections is None else collections
    summary.graph.add_to_collections(keys, summary)
    return summary


def _clean(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name).lstrip("/")


def merge(
    inputs: Sequence[Any], collections: Iterable[str] | None = None, name: str | None = None
) -> Tensor:
    """Combine the summaries in `inputs` into one, for `FileWriter.add_summary`."""
    with name_scope(name, "Merge", inputs):
        merged = MergeSummary()(*inputs, name=name)
    merged.graph.add_to_collections(collections or (), merged)
    return merged


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """Combine all the summaries of the default graph into one, or return None if it has none."""
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None
