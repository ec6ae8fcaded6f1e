"""Writing the event files that TensorBoard reads."""

from __future__ import annotations

import io
import itertools
import os
import socket
import threading
import time
import weakref
from typing import Any, Self

import numpy as np

from tensorspan._engine.formats import disk
from tensorspan._engine.formats.filesystems import locate, located
from tensorspan._engine.formats.summaries import from_tensorboard, parse_summary
from tensorspan._engine.graph.graph import Graph
from tensorspan.errors import InvalidStateError

_file_numbers = itertools.count()


def _event(**content: Any) -> bytes:
    """One event, framed as a record of an event file."""
    event = from_tensorboard("compat.proto.event_pb2").Event(wall_time=time.time(), **content)
    record = io.BytesIO()
    from_tensorboard("summary.writer.record_writer").RecordWriter(record).write(
        event.SerializeToString()
    )
    return record.getvalue()


class _EventLog:
    """The event files of one writer.

    A local file gets each event at once. Remote stores cannot append to a file, so there the events
    wait for up to `flush_secs`, and each batch of them becomes a new file.
    """

    def __init__(self, folder: str, suffix: str, flush_secs: float) -> None:
        self._folder, self._suffix = folder, suffix
        self._is_local = locate(folder).is_local
        self._flush_secs = 0 if self._is_local else flush_secs
        self._waiting: list[bytes] = []
        self._lock = threading.RLock()
        self._flushed_at = time.monotonic()
        self._file = self._new_file(b"")

    def _new_file(self, events: bytes) -> str:
        # TensorBoard reads the files in the order of their names.
        writer = f"{socket.gethostname()}.{os.getpid()}.{next(_file_numbers):06}{self._suffix}"
        path = disk.join(self._folder, f"events.out.tfevents.{int(time.time()):010}.{writer}")
        disk.write_bytes(path, _event(file_version="brain.Event:2") + events)
        return path

    def add(self, event: bytes) -> None:
        self._waiting.append(event)
        if time.monotonic() - self._flushed_at >= self._flush_secs:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            batch = list(self._waiting)
            if batch and self._is_local:
                with located(self._file) as (files, inner), files.open(inner, "ab") as file:
                    file.write(b"".join(batch))
            elif batch:
                self._new_file(b"".join(batch))
            del self._waiting[: len(batch)]
            self._flushed_at = time.monotonic()


class FileWriter:
    """Appends summaries and graphs to a new event file in `logdir`."""

    def __init__(
        self,
        logdir: disk.PathLike,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        self._logdir = os.fspath(logdir)
        self._settings = (disk.absolute(disk.join(logdir, "")), filename_suffix or "", flush_secs)
        self._events: _EventLog | None = None
        self.reopen()
        if graph is not None or graph_def is not None:
            self.add_graph(graph_def if graph is None else graph)

    def get_logdir(self) -> str:
        """Return the folder that the event file is in."""
        return self._logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Add what a run gave for a summary op, or a `Summary` message."""
        if isinstance(summary, np.ndarray):
            summary = summary.item()
        data = summary if isinstance(summary, bytes) else summary.SerializeToString()
        self._add(global_step, summary=parse_summary(data))

    def add_graph(self, graph: Any, global_step: Any = None) -> None:
        """Write `graph`, so that TensorBoard can draw it."""
        graph_def = graph.as_graph_def(add_shapes=True) if isinstance(graph, Graph) else graph
        self._add(global_step, graph_def=graph_def.SerializeToString())

    def _add(self, step: Any, **content: Any) -> None:
        if self._events is None:
            raise InvalidStateError("this FileWriter is closed; call reopen() to go on writing")
        self._events.add(_event(step=0 if step is None else int(step), **content))

    def flush(self) -> None:
        """Write the events that still wait to go to a remote folder."""
        if self._events is not None:
            self._events.flush()

    def close(self) -> None:
        """Write what is left. Nothing more can be added until `reopen`."""
        self.flush()
        self._events = None

    def reopen(self) -> None:
        """Start a new event file in the same folder, after `close`."""
        if self._events is None:
            self._events = _EventLog(*self._settings)
            # Scripts often end without closing their writer.
            weakref.finalize(self, self._events.flush)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
