"""What a device holds once it has been opened: a queue, memory and built kernels."""

from __future__ import annotations

import functools

import pyopencl as cl

from tensorspan_opencl.runtime import drivers
from tensorspan_opencl.runtime.driver_lock import DriverLock
from tensorspan_opencl.runtime.kernel_cache import KernelCache
from tensorspan_opencl.runtime.memory import Memory
from tensorspan_opencl.runtime.transfers import Transfers


@functools.cache
def _shared_context(devices: tuple[cl.Device, ...]) -> cl.Context | None:
    """One context for devices of the same model, so that they can copy from each other.

    There is none if one of them cannot be opened, as when another process has taken a card.
    """
    try:
        return cl.Context(list(devices))
    except cl.Error:
        return None


def drain(queue: cl.CommandQueue) -> None:
    """Wait until another queue may use this one's results. Mesa 22's `finish` returns too soon."""
    cl.enqueue_marker(queue).wait()


class OpenedDevice:
    """The driver's objects for one device. All but `kernels` are used only under `lock`."""

    def __init__(self, device: cl.Device, lock: DriverLock, is_gpu: bool) -> None:
        self.lock, self.is_gpu = lock, is_gpu
        alike = tuple(filter(drivers.is_usable, drivers.devices_like(device)))
        self.context = _shared_context(alike) or cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device)
        self.memory = Memory(self.queue)
        self.transfers = Transfers(self.queue, is_gpu)
        self.kernels = KernelCache(self.context, device)
        self.is_launching = False
        """Whether a program is in the middle of a call, and so is using the scratch buffers."""

    def finish(self) -> None:
        """Wait until the queue is empty."""
        self.queue.finish()
        self.transfers.writes.clear()

    @functools.cached_property
    def timed_queue(self) -> cl.CommandQueue:
        """A second queue, for profiling. Taking times on the first would slow every launch."""
        timed = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.context, self.queue.device, timed)
