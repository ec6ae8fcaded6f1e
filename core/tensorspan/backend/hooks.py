"""The pluggy hooks that a plugin implements. Its entry point is in the group `tensorspan`."""

from __future__ import annotations

from collections.abc import Iterable

import pluggy

from tensorspan.backend.device import Backend

hookimpl = pluggy.HookimplMarker("tensorspan")
_hookspec = pluggy.HookspecMarker("tensorspan")


@_hookspec
def tensorspan_backend() -> Backend | None:
    """Return the plugin's backend, without opening any driver."""


@_hookspec
def tensorspan_ops() -> Iterable[type] | None:
    """Return the `Op` subclasses that the plugin adds to the registry."""
