"""A device's memory: buffers from a pool, and the scratch buffers that all its programs share.

All work goes through one in-order queue. So memory can be reused as soon as the host has dropped
it, even though the kernels that use it may not have run yet.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tensorspan.errors import ResourceExhaustedError
from tensorspan_opencl.codegen.c_types import DType
from tensorspan_opencl.runtime import drivers

# The pool may always keep this many idle bytes, however little memory has been in use.
_SMALL_POOL = 2**27
# `with_room` may double a size up to this one, and adds at most a quarter to a larger one.
_DOUBLED_UP_TO = 2**18
_serials = itertools.count()


class Buffer:
    """An array on a device.

    `memory` is None if the array is empty, and `is_borrowed` if it belongs to a numpy array.
    `serial` is a number that no other buffer has. `finish_writing` is normally None. Otherwise it
    must be called before the buffer is used; see `executable.UnfinishedUpdate` and `stores`.
    `packed` holds any rearranged copies; see `packed_weights`. `ready` may be the event after which
    the buffer can be read, though later kernels are still running.
    """

    __slots__ = (
        "__weakref__ dtype finish_writing is_borrowed memory packed ready serial shape".split()
    )

    def __init__(
        self, memory: Any, dtype: DType, shape: tuple[int, ...], is_borrowed: bool = False
    ) -> None:
        self.memory, self.dtype, self.shape, self.is_borrowed = memory, dtype, shape, is_borrowed
        self.serial = next(_serials)
        self.finish_writing: Callable[[], None] | None = None
        self.ready: cl.Event | None = None
        self.packed: dict[Hashable, Buffer] | None = None


class Memory:
    """Allocates a device's memory, and keeps a bounded amount of it for reuse."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._largest = queue.device.max_mem_alloc_size
        self._max_idle = min(queue.device.global_mem_size // 8, 4 * 2**30)
        self._peak_in_use = 0
        # This allocator touches new memory, so that a lack of it shows here and not in a kernel.
        self._allocate = ImmediateAllocator(queue)
        self._pool = MemoryPool(self._allocate)
        self.scratch: tuple[int, Sequence[Any]] = (next(_serials), ())
        """A serial number, and the buffers for programs' temporaries. The pair is replaced whole,
        so a kernel's scratch arguments are valid for as long as the number stays the same."""

    @property
    def bytes_held(self) -> int:
        """The bytes of the pool, in use or idle, and of the scratch buffers."""
        return int(self._pool.managed_bytes + sum(buffer.size for buffer in self.scratch[1]))

    def allocate(self, size: int) -> Any:
        """Return memory that goes back to the pool when its last reference is dropped."""
        # The pool would round a larger size up, perhaps past the limit.
        if not 0 < size <= self._largest // 2:
            return self._unpooled(size) if size else None
        pool = self._pool
        held = pool.managed_bytes
        if held > self._max_idle and held - pool.active_bytes > self._max_idle:
            pool.free_held()
        memory = pool.allocate(size)
        if pool.managed_bytes > held:
            # No idle buffer had this size. If sizes keep changing, idle buffers only pile up.
            self._peak_in_use = max(self._peak_in_use, pool.active_bytes)
            if pool.managed_bytes - pool.active_bytes > max(_SMALL_POOL, 2 * self._peak_in_use):
                pool.free_held()
        return memory

    def with_room(self, size: int) -> int:
        """Round up a size that changes from call to call, so that one buffer serves many calls."""
        step = 2 ** ((size - 1).bit_length() - 3 * (size > _DOUBLED_UP_TO))
        rounded = size + -size % step
        return rounded if rounded <= self._largest // 2 else size

    def reserve_scratch(self, sizes: Sequence[int]) -> tuple[int, Sequence[Any]]:
        """Make the first scratch buffers at least this large, and return `scratch`."""
        serial, buffers = self.scratch
        for i, size in enumerate(sizes):
            if i == len(buffers) or buffers[i].size < size:
                serial, buffers = (
                    next(_serials),
                    (*buffers[:i], self._unpooled(size), *buffers[i + 1 :]),
                )
                self.scratch = serial, buffers
        return serial, buffers

    def release(self) -> None:
        """Free the scratch buffers and the pool's idle buffers."""
        self.scratch, self._peak_in_use = (next(_serials), ()), 0
        self._queue.finish()
        self._pool.free_held()

    def _unpooled(self, size: int) -> Any:
        if size > self._largest:
            raise ResourceExhaustedError(
                f"a tensor of {size:,} bytes is larger than the {self._largest:,} bytes that "
                f"{self._queue.device.name} allows in one buffer. Use a smaller batch, or another "
                "device."
            )
        try:
            return self._allocate(size)
        except cl.Error as error:
            if not drivers.is_exhaustion(error):
                raise
            self._pool.free_held()
            return self._allocate(size)
