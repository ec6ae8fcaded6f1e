"""A device's memory: buffers from a pool, and the slots that all its programs share.

Everything goes through one in-order queue, so memory can be reused as soon as the host is done with
it, even though kernels that use it may not have run yet.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tensorspan.errors import ResourceExhaustedError
from tensorspan_opencl.codegen.c_types import DType

_serials = itertools.count()


class Buffer:
    """An array on a device. `memory` is None if it is empty. No other buffer has its `serial`."""

    __slots__ = ("__weakref__", "dtype", "is_borrowed", "memory", "serial", "shape")

    def __init__(
        self, memory: Any, dtype: DType, shape: tuple[int, ...], is_borrowed: bool = False
    ) -> None:
        self.memory, self.dtype, self.shape, self.is_borrowed = memory, dtype, shape, is_borrowed
        self.serial = next(_serials)


class Memory:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._largest = queue.device.max_mem_alloc_size
        self._most_idle = min(queue.device.global_mem_size // 8, 4 * 2**30)
        # This allocator touches new memory, so that a lack of it shows here and not in a kernel.
        self._allocate = ImmediateAllocator(queue)
        self._pool = MemoryPool(self._allocate)
        self.slots: list[Any] = []
        self.slots_version = 0
        """Rises whenever a slot is replaced, and kernels must be given their arguments again."""

    @property
    def bytes_held(self) -> int:
        return int(self._pool.managed_bytes + sum(slot.size for slot in self.slots))

    def allocate(self, size: int) -> Any:
        """Memory that goes back to the pool with its last reference."""
        if not size:
            return None
        if size > self._largest // 2:  # The pool would round it up, perhaps past the limit.
            return self._unpooled(size)
        if self._pool.managed_bytes - self._pool.active_bytes > self._most_idle:
            self._pool.free_held()
        return self._pool.allocate(size)

    def reserve(self, sizes: Sequence[int]) -> None:
        """Make the first slots at least this large."""
        for i, size in enumerate(sizes):
            if i == len(self.slots) or self.slots[i].size < size:
                self.slots_version += 1
                self.slots[i : i + 1] = [self._unpooled(size)]

    def release(self) -> None:
        self._queue.finish()
        self.slots, self.slots_version = [], self.slots_version + 1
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
        except cl.MemoryError:
            self._pool.free_held()
            return self._allocate(size)
