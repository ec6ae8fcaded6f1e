"""The ops on the parts of sparse and ragged tensors, which only imported graphs have."""

from tensorspan._engine.ops.sparse import coordinates, counts, ragged  # noqa: F401

__all__: list[str] = []
