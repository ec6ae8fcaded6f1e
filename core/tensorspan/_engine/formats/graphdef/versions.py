"""The versions of the GraphDef format that tensorspan writes and reads."""

from __future__ import annotations

from tensorspan._engine.formats.schema import Proto
from tensorspan.errors import require

PRODUCER = 1286
"""The version that is written, which is that of TensorFlow 2.11."""
CONSUMER = 2474
"""The version whose meaning the ops have, which is that of TensorFlow 2.22."""


def require_readable(versions: Proto, source: str) -> None:
    """Refuse a GraphDef whose `VersionDef` rules this reader out, as TensorFlow does."""
    reader = f"tensorspan reads GraphDefs as version {CONSUMER} (TensorFlow 2.22)"
    require(versions.producer >= 0, f"{source} has the invalid producer {versions.producer}")
    require(
        versions.min_consumer <= CONSUMER,
        f"{source} has min_consumer {versions.min_consumer}, but {reader}; "
        "upgrade tensorspan, or export the graph with an older TensorFlow",
    )
    require(
        CONSUMER not in versions.bad_consumers,
        f"{reader}, which {source} lists in bad_consumers; upgrade tensorspan",
    )
