"""Peers: other engines that run a model's file, each in a process of its own.

A peer is a script that defines a class `Engine`, as `docs/commands.md` describes. `worker.py` runs
that script, and `process.py` talks to the worker. Neither the worker nor a peer's script imports
tensorspan, so any Python that has the engine and numpy can run them.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorspan._engine.formats.filesystems import is_address
from tensorspan.backend import discovery
from tensorspan.errors import require
from tensorspan.tools.peers.process import WorkerProcess
from tensorspan.tools.requests import Request

_BUILT_IN = {
    name: str(Path(__file__).with_name(f"{name}_engine.py"))
    for name in ("onnxruntime", "tensorflow")
}


@dataclass(frozen=True)
class Peer:
    """An engine's name, its script, and the Python that runs the script."""

    name: str
    script: str
    python: str

    def arguments(self, asked: Request, outputs: Iterable[str]) -> dict[str, Any]:
        """Return the keywords with which the script's `Engine` opens the model of `asked`."""
        require(not is_address(asked.path), f"{self.name} needs {asked.path} as a local file")
        return {"path": asked.path, "outputs": [*outputs], "checkpoint": asked.model.checkpoint}

    def start(self, timeout: float) -> WorkerProcess:
        """Start a process for this peer. The caller must close it."""
        return WorkerProcess(self.python, timeout)


def peer_scripts() -> dict[str, str]:
    """Return the script of each peer by its name, with those that plugins add."""
    plugins = [plugin for plugin in discovery.plugins() if not plugin.problem]
    return {name: path for plugin in plugins for name, path in plugin.peers.items()} | _BUILT_IN


def find_peer(text: str) -> Peer:
    """Return the peer that `NAME` or `NAME=PYTHON` stands for."""
    name, _, python = text.partition("=")
    scripts = peer_scripts()
    require(name in scripts, f"there is no peer '{name}'; these are: {', '.join(scripts)}")
    found = shutil.which(os.path.expanduser(python)) if python else sys.executable  # noqa: PTH111
    require(found, f"'{python}' is no program; give the path of the Python that has {name}")
    return Peer(name, scripts[name], str(found))
