"""Copies between the host and a device."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

_CHUNK = 4 * 2**20
# With nothing to overlap, the driver's own copy is faster.
_STAGED_FROM = 2 * _CHUNK
_CHUNKS = 8
_Bytes = NDArray[np.uint8]


def _as_bytes(array: NDArray[Any]) -> _Bytes:
    return array.reshape(-1).view(np.uint8)


class Transfers:
    """A GPU reads pinned memory many times faster than other memory, so large copies pass through
    some. Threads fill or empty some chunks of it while the GPU is busy with others."""

    def __init__(self, queue: cl.CommandQueue, staged: bool) -> None:
        self._queue, self._staged = queue, staged
        self._pinned: list[_Bytes] = []
        self._threads = ThreadPoolExecutor(min(_CHUNKS, os.cpu_count() or 1))

    def write(self, memory: Any, array: NDArray[Any]) -> None:
        """Returns once `array`, which must be contiguous, may be changed."""
        if self._staged and array.nbytes >= _STAGED_FROM:
            self._in_chunks(self._write_chunk, memory, _as_bytes(array))
        else:
            cl.enqueue_copy(self._queue, memory, array)

    def read(self, memory: Any, array: NDArray[Any]) -> None:
        if self._staged and array.nbytes >= _STAGED_FROM:
            self._in_chunks(self._read_chunk, memory, _as_bytes(array))
        else:
            cl.enqueue_copy(self._queue, array, memory)

    def release(self) -> None:
        self._pinned = []

    def _write_chunk(self, memory: Any, offset: int, host: _Bytes, pinned: _Bytes) -> None:
        pinned[...] = host
        cl.enqueue_copy(self._queue, memory, pinned, dst_offset=offset, is_blocking=False).wait()

    def _read_chunk(self, memory: Any, offset: int, host: _Bytes, pinned: _Bytes) -> None:
        cl.enqueue_copy(self._queue, pinned, memory, src_offset=offset, is_blocking=False).wait()
        host[...] = pinned

    def _in_chunks(self, copy: Any, memory: Any, data: _Bytes) -> None:
        offsets = range(0, data.size, _CHUNK)
        lanes = min(len(offsets), _CHUNKS)
        while len(self._pinned) < lanes:
            self._pinned.append(self._pin())

        def copy_lane(lane: int) -> None:
            for offset in offsets[lane::lanes]:
                host = data[offset : offset + _CHUNK]
                copy(memory, offset, host, self._pinned[lane][: host.size])

        others = [self._threads.submit(copy_lane, lane) for lane in range(1, lanes)]
        try:
            copy_lane(0)
        finally:
            errors = [other.exception() for other in others]
        for error in filter(None, errors):
            raise error

    def _pin(self) -> _Bytes:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        memory = cl.Buffer(self._queue.context, flags, _CHUNK)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        shape, dtype = (_CHUNK,), np.dtype(np.uint8)
        mapped: _Bytes = cl.enqueue_map_buffer(self._queue, memory, access, 0, shape, dtype)[0]
        return mapped
