"""Keeps caches of keys and values in stores that have room to grow. See `compiler.appends`.

All the versions of a cache share one store, and each is the store's first rows. Appending changes
none of those, so old versions stay valid. Only one call may append to a version. Any further call
gets a copy, and so does one whose store is full.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tensorspan.backend import Executable, KernelTime
from tensorspan_opencl.compiler.appends import Append
from tensorspan_opencl.runtime.memory import Buffer
from tensorspan_opencl.runtime.opened_device import OpenedDevice


class _Version:
    """The `finish_writing` of a buffer whose rows lie in `store`.

    Calling it gives the buffer memory of its own, which any use other than an append needs.
    """

    __slots__ = ("_buffer", "_opened", "axis", "may_append", "store")

    def __init__(self, opened: OpenedDevice, buffer: Buffer, store: Buffer, axis: int) -> None:
        self._opened, self._buffer = opened, weakref.ref(buffer)
        self.store, self.axis = store, axis
        self.may_append = {"once": True}
        """A call takes this right with `pop`, which not even a signal handler can interrupt."""

    def __call__(self) -> None:
        buffer = self._buffer()
        if buffer and buffer.memory is None:
            buffer.memory = _copy(self._opened, self.store, buffer.shape, self.axis).memory


def _copy(opened: OpenedDevice, source: Buffer, shape: tuple[int, ...], axis: int) -> Buffer:
    """Return a buffer of this `shape`, with as many of the rows of `source` as both have."""
    if source.finish_writing:
        source.finish_writing()
    outer, memory = math.prod(shape[:axis]), opened.memory
    old, new = (math.prod(x[axis:]) * source.dtype.itemsize for x in (source.shape, shape))
    copy = Buffer(memory.allocate(memory.with_room(outer * new)), source.dtype, shape)
    event = cl.enqueue_copy(
        opened.queue,
        copy.memory,
        source.memory,
        src_origin=(0, 0),
        dst_origin=(0, 0),
        region=(min(old, new), outer),
        src_pitches=(old,),
        dst_pitches=(new,),
    )
    if source.is_borrowed:
        event.wait()
    return copy


class WithStores(Executable):
    """Calls `kernels` with a store in place of the input of each of the `appends`."""

    def __init__(
        self, opened: OpenedDevice, kernels: Executable, appends: Sequence[Append]
    ) -> None:
        self.launches, self.builds = kernels.launches, kernels.builds
        self._opened, self._kernels, self._appends = opened, kernels, appends

    def __call__(self, *arguments: Any) -> Sequence[Buffer]:
        outputs = self._kernels(*self._opened.lock.call(self._with_stores, arguments))
        return self._with_versions(arguments, outputs)

    def profile(self, *arguments: Any) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """Return the outputs of a call, and the time of each kernel."""
        outputs, times = self._kernels.profile(
            *self._opened.lock.call(self._with_stores, arguments)
        )
        return self._with_versions(arguments, outputs), times

    def _with_stores(self, arguments: Sequence[Any]) -> list[Any]:
        changed = list(arguments)
        for append in self._appends:
            cache = arguments[append.input]
            version, axis = cache.finish_writing, append.axis
            is_stored = isinstance(version, _Version) and version.axis == axis
            store = version.store if is_stored else cache
            has_room = is_stored and store.shape[axis] >= cache.shape[axis] + append.count
            if not (has_room and version.may_append.pop("once", False)):
                store = _copy(self._opened, store, append.store_shape(cache.shape), axis)
            changed[append.input] = store
        return changed

    def _with_versions(self, arguments: Sequence[Any], outputs: Sequence[Buffer]) -> list[Buffer]:
        changed = list(outputs)
        for append in self._appends:
            store, shape = outputs[append.output], list(arguments[append.input].shape)
            shape[append.axis] += append.count
            changed[append.output] = cache = Buffer(None, store.dtype, tuple(shape))
            cache.finish_writing = _Version(self._opened, cache, store, append.axis)
        return changed
