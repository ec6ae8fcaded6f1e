"""Pausing Python's cycle collector while a large graph or a plan is made."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Turn the cycle collector off for a block.

    Such work makes many objects, which all live on. With the collector on, most of the time for a
    large graph would go into searching them for garbage again and again.
    """
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()
