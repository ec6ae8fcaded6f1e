"""Writing the event files that TensorBoard reads."""

from __future__ import annotations

import os
import time
from typing import Any, Self

import numpy as np

from tensorspan.errors import InvalidStateError
from tensorspan.formats import disk
from tensorspan.formats.summaries import from_tensorboard, parse_summary
from tensorspan.graph.graph import Graph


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
        self._settings = (max_queue, flush_secs, filename_suffix or "")
        self._events: Any = None
        self.reopen()
        if graph is not None or graph_def is not None:
            self.add_graph(graph_def if graph is None else graph)

    def get_logdir(self) -> str:
        return self._logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Add what a run gave for a summary op, or a `Summary` message."""
        if isinstance(summary, np.ndarray):
            summary = summary.item()
        data = summary if isinstance(summary, bytes) else summary.SerializeToString()
        self._add(global_step, summary=parse_summary(data))

    def add_graph(self, graph: Any, global_step: Any = None) -> None:
        graph_def = graph.as_graph_def(add_shapes=True) if isinstance(graph, Graph) else graph
        self._add(global_step, graph_def=graph_def.SerializeToString())

    def _add(self, step: Any, **content: Any) -> None:
        if self._events is None:
            raise InvalidStateError("this FileWriter is closed; call reopen() to go on writing")
        event = from_tensorboard("compat.proto.event_pb2").Event
        step = 0 if step is None else int(step)
        self._events.add_event(event(wall_time=time.time(), step=step, **content))
        # Scripts often end without closing their writer, and queued events would be lost.
        self._events.flush()

    def flush(self) -> None:
        """Does nothing more: every event is written as it is added."""

    def close(self) -> None:
        if self._events is not None:
            self._events.close()
            self._events = None

    def reopen(self) -> None:
        """Go on in a new file, after `close`."""
        if self._events is None:
            writer = from_tensorboard("summary.writer.event_file_writer").EventFileWriter
            with disk.os_errors(self._logdir):
                self._events = writer(self._logdir, *self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
