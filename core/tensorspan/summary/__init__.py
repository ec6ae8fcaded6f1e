"""Scalars, histograms, images and graphs for TensorBoard. They need the extra `summary`."""

from typing import Any

from tensorspan._engine.formats import summaries
from tensorspan.summary.recording import histogram, image, merge, merge_all, scalar
from tensorspan.summary.writer import FileWriter

__all__ = ["FileWriter", "histogram", "image", "merge", "merge_all", "scalar"]


def __getattr__(name: str) -> Any:
    if name == "Summary":  # The class is TensorBoard's own, so it is fetched only when asked for.
        return summaries.summary_class()
    raise AttributeError(f"module 'tensorspan.summary' has no attribute {name!r}")
