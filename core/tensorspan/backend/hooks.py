"""The pluggy hooks through which a plugin registers its backend or its graph ops.

A plugin is a module named by an entry point in the group `tensorspan`. It defines one or both of
the functions below, each marked with `hookimpl`.
"""

from __future__ import annotations

from collections.abc import Iterable

import pluggy

from tensorspan.backend.device import Backend

hookimpl = pluggy.HookimplMarker("tensorspan")
"""The decorator that marks a plugin's `tensorspan_backend` or `tensorspan_ops` function."""
_hookspec = pluggy.HookspecMarker("tensorspan")


@_hookspec
def tensorspan_backend() -> Backend | None:
    """Return the plugin's backend. The first session calls this, so it must not open a driver."""


@_hookspec
def tensorspan_ops() -> Iterable[type] | None:
    """Return the plugin's `Op` subclasses, so that graph files that use them can be loaded."""
