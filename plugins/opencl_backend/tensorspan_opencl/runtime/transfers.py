"""Copies between the host and a device."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

_CHUNK = 4 * 2**20
# A smaller copy has no chunks to overlap, and the driver's own way is faster for it.
_PINNED_FROM = 2 * _CHUNK
_MAX_LANES = 8
_SMALL, _MOST_PENDING = 2**15, 64
_Bytes = NDArray[np.uint8]
_Task = Callable[[], None]


def _as_bytes(array: NDArray[Any]) -> _Bytes:
    return array.reshape(-1).view(np.uint8)


class _Helpers:
    """Threads that share the work of a copy.

    They are daemons, since `concurrent.futures` refuses all work once the main thread has ended.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[_Task, SimpleQueue[Exception | None]]] = SimpleQueue()
        self.count = 0
        with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread at exit.
            for _ in range(min(_MAX_LANES - 1, os.cpu_count() or 1)):
                threading.Thread(target=self._serve, name="opencl-copy", daemon=True).start()
                self.count += 1

    def run(self, tasks: list[_Task]) -> None:
        """Run the first task on this thread and the others on the helpers, and wait for all."""
        outcomes: SimpleQueue[Exception | None] = SimpleQueue()
        for task in tasks[1:]:
            self._tasks.put((task, outcomes))
        tasks[0]()
        for error in filter(None, [outcomes.get() for _ in tasks[1:]]):
            raise error

    def _serve(self) -> None:
        while True:
            task, outcomes = self._tasks.get()
            outcome = None
            try:
                task()
            except Exception as error:
                outcome = error
            del task  # It holds a buffer, which the caller expects to be free when it goes on.
            outcomes.put(outcome)


_helpers = functools.cache(_Helpers)


class Transfers:
    """Reads and writes a device's buffers.

    A GPU reaches pinned memory many times faster than other memory. So with `pins`, a large copy
    passes through pinned chunks. Threads fill or empty some while the GPU is busy with others.
    """

    def __init__(self, queue: cl.CommandQueue, pins: bool) -> None:
        self._queue, self._pins = queue, pins
        self._pinned: list[_Bytes] = []
        self.writes: deque[cl.Event] = deque(maxlen=_MOST_PENDING)
        """The events of `write_later`, each of which keeps its array until the copy is done."""

    def write(self, memory: Any, array: NDArray[Any]) -> None:
        """Copy a contiguous array to the device. The array may be changed once this returns."""
        if self._is_worth_pinning(array):
            self._in_chunks(self._write_chunk, memory, _as_bytes(array))
        else:
            cl.enqueue_copy(self._queue, memory, array)

    def write_later(self, memory: Any, array: NDArray[Any]) -> None:
        """Like `write`, but a small array is only put in the queue, which saves one wait."""
        if array.nbytes <= _SMALL:
            self.writes.append(
                cl.enqueue_copy(self._queue, memory, array.copy(), is_blocking=False)
            )
        else:
            self.write(memory, array)

    def read(self, memory: Any, array: NDArray[Any], after: cl.Event | None = None) -> None:
        """Fill a contiguous array from the device, `after` an event or else after all its work."""
        if after is not None:
            cl.enqueue_copy(self._side_queue, array, memory, wait_for=[after])
        elif self._is_worth_pinning(array):
            self._in_chunks(self._read_chunk, memory, _as_bytes(array))
        else:
            cl.enqueue_copy(self._queue, array, memory)

    def release(self) -> None:
        """Free the pinned memory."""
        self._pinned = []

    @functools.cached_property
    def _side_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self._queue.context, self._queue.device)

    def _is_worth_pinning(self, array: NDArray[Any]) -> bool:
        # Daemon threads no longer run when Python is deleting its last objects.
        is_large = self._pins and array.nbytes >= _PINNED_FROM
        return is_large and not sys.is_finalizing() and _helpers().count > 0

    def _write_chunk(self, memory: Any, offset: int, host: _Bytes, pinned: _Bytes) -> None:
        pinned[...] = host
        cl.enqueue_copy(self._queue, memory, pinned, dst_offset=offset, is_blocking=False).wait()

    def _read_chunk(self, memory: Any, offset: int, host: _Bytes, pinned: _Bytes) -> None:
        cl.enqueue_copy(self._queue, pinned, memory, src_offset=offset, is_blocking=False).wait()
        host[...] = pinned

    def _in_chunks(self, copy: Any, memory: Any, data: _Bytes) -> None:
        # The chunks are put back only on success. So a signal handler's copy pins its own, and so
        # does the copy after an interrupted one, whose helpers may still be at work.
        pinned, self._pinned = self._pinned, []
        offsets = range(0, data.size, _CHUNK)
        lanes = min(len(offsets), _MAX_LANES)
        while len(pinned) < lanes:
            pinned.append(self._pin())

        def copy_lane(lane: int) -> None:
            for offset in offsets[lane::lanes]:
                host = data[offset : offset + _CHUNK]
                copy(memory, offset, host, pinned[lane][: host.size])

        _helpers().run([functools.partial(copy_lane, lane) for lane in range(lanes)])
        self._pinned = pinned

    def _pin(self) -> _Bytes:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        memory = cl.Buffer(self._queue.context, flags, _CHUNK)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        shape, dtype = (_CHUNK,), np.dtype(np.uint8)
        mapped: _Bytes = cl.enqueue_map_buffer(self._queue, memory, access, 0, shape, dtype)[0]
        return mapped
