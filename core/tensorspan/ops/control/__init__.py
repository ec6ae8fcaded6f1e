"""Control flow: branches, loops and calls."""

from tensorspan.ops.control import dataflow, functional  # noqa: F401

__all__: list[str] = []
