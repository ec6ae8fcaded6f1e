"""The program that holds one engine in a process of its own, and runs and times it on request.

Each request is a pickle on standard input that names a method of `Worker`. Each reply is a pickle
on standard output. This file imports nothing of tensorspan, because another Python may run it.
"""

from __future__ import annotations

import functools
import os
import pickle
import re
import runpy
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np


class Worker:
    """Runs one engine on one set of feeds. `timing` has the functions of `tools/timing.py`."""

    def __init__(self, timing: dict[str, Any]) -> None:
        self._timing = timing

    def open(self, script: str, arguments: dict[str, Any], feeds: dict[str, Any]) -> str:
        """Make the `Engine` that `script` defines, and return its version."""
        self._engine = runpy.run_path(script)["Engine"](**arguments)
        self._feeds = feeds
        self._run = functools.partial(self._engine.run, feeds)
        return str(getattr(self._engine, "version", ""))

    def first_run(self) -> float:
        """Return the seconds of one run."""
        return float(self._timing["timed"](self._run))

    def results(self) -> list[Any]:
        """Return the outputs of one run, with None for each that is not an array of numbers."""
        results = getattr(self._engine, "checked_results", self._engine.run)(self._feeds)
        return [
            np.array(x)
            if isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind not in "OSU"
            else None
            for x in results
        ]

    def turn(self, seconds: float) -> Any:
        """Take one turn at being timed."""
        return self._timing["turn"](self._run, seconds)

    def threaded_turn(self, threads: int, seconds: float) -> Any:
        """Take one turn with several callers at once."""
        return self._timing["threaded_turn"](self._run, seconds, threads)

    def details(self) -> Any:
        """Return what else the engine can say about its runs, as fields of a `Measurement`."""
        return self._engine.details(self._feeds) if hasattr(self._engine, "details") else {}

    def peak_bytes(self) -> int | None:
        """Return the most memory that this process has had resident. Windows gives None."""
        if sys.platform == "linux":  # Here `getrusage` would include the peak of the parent.
            return (
                int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
            )
        if sys.platform == "darwin":
            import resource

            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return None


class _Pickler(pickle.Pickler):
    """Writes arrays so that any version of numpy reads them, which numpy's own pickles do not."""

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return NotImplemented
        if item.dtype.kind == "O":
            return np.array, (item.tolist(), "O")
        return np.ndarray, (item.shape, item.dtype, bytearray(item.tobytes()))


def send(message: Any, pipe: IO[bytes]) -> None:
    """Write one request or reply."""
    _Pickler(pipe, protocol=5).dump(message)
    pipe.flush()


def describe(error: BaseException) -> str:
    """Return an exception's type and message, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def _serve() -> None:
    # Engines print, so the replies get a descriptor of their own and printing goes to the log.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    worker = Worker(runpy.run_path(str(Path(__file__).parent.with_name("timing.py"))))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, getattr(worker, method)(*arguments)
        except Exception as error:
            reply = describe(error), None  # type: ignore[assignment]
        send(reply, replies)


if __name__ == "__main__":
    _serve()
