"""The pluggy hooks through which a plugin registers its backend, its graph ops or its peers.

A plugin is a module named by an entry point in the group `tensorspan`. It defines one or more of
the functions below, each marked with `hookimpl`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

import pluggy

from tensorspan.backend.device import Backend

hookimpl = pluggy.HookimplMarker("tensorspan")
"""The decorator that marks a plugin's hook, such as its `tensorspan_backend` function."""
_hookspec = pluggy.HookspecMarker("tensorspan")


@_hookspec
def tensorspan_backend() -> Backend | None:
    """Return the plugin's backend. The first session calls this, so it must not open a driver."""


@_hookspec
def tensorspan_ops() -> Iterable[type] | None:
    """Return the plugin's `Op` subclasses, so that graph files that use them can be loaded."""


@_hookspec
def tensorspan_peers() -> Mapping[str, str | os.PathLike[str]] | None:
    """Return the path of a script for each engine that `bench` and `compare` may run, by name."""
