"""An opened device: its queue, and the lock under which work is put on it."""

from __future__ import annotations

import functools
import threading
from types import TracebackType

import pyopencl as cl

from tensorspan.errors import ResourceExhaustedError, UnavailableError
from tensorspan_opencl.runtime import drivers
from tensorspan_opencl.runtime.library import Library
from tensorspan_opencl.runtime.memory import Memory
from tensorspan_opencl.runtime.transfers import Transfers

_NO_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


@functools.cache
def _context(platform: cl.Platform, name: str) -> cl.Context:
    """Like devices of a platform share a context, so that they can copy from each other."""
    return cl.Context([device for device in platform.get_devices() if device.name == name])


def drain(queue: cl.CommandQueue) -> None:
    """Wait until another queue may use the results. Mesa 22's `finish` skips flushed work."""
    cl.enqueue_marker(queue).wait()


class Guard:
    """`with guard:` admits one thread at a time, and turns the driver's errors into ours."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.RLock()

    def __enter__(self) -> None:
        drivers.require_same_process()
        self._lock.acquire()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._lock.release()
        if not isinstance(error, cl.Error):
            return
        if isinstance(error, cl.MemoryError) or error.code in _NO_MEMORY:
            raise ResourceExhaustedError(
                f"{self._name} is out of memory ({error}). Use a smaller batch, or another device."
            ) from error
        raise UnavailableError(f"the OpenCL driver of {self._name} failed: {error}") from error


class Engine:
    def __init__(self, device: cl.Device, guard: Guard, staged: bool) -> None:
        self.guard = guard
        self.context = _context(device.platform, device.name)
        self.queue = cl.CommandQueue(self.context, device)
        self.memory = Memory(self.queue)
        self.transfers = Transfers(self.queue, staged)
        self.library = Library(self.context, device)

    @functools.cached_property
    def timed_queue(self) -> cl.CommandQueue:
        """A second queue, since taking times slows every launch."""
        timed = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.context, self.queue.device, timed)
