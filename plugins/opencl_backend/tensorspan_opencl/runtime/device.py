"""An OpenCL device, as a session sees it."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tensorspan.backend import EXTRA_DTYPES, Costs, Device, Executable, Node, Program, decompose
from tensorspan.backend.sizes import Size, current
from tensorspan.errors import UnavailableError
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler.inlining import POINTWISE
from tensorspan_opencl.compiler.launches import Launch, plan_launches
from tensorspan_opencl.compiler.lowering import REWRITTEN, KernelGraph, lower
from tensorspan_opencl.compiler.memory_plan import plan_memory
from tensorspan_opencl.extents import is_symbolic
from tensorspan_opencl.runtime import drivers, pocl
from tensorspan_opencl.runtime.driver_lock import DriverLock
from tensorspan_opencl.runtime.executable import KernelSequence
from tensorspan_opencl.runtime.memory import Buffer
from tensorspan_opencl.runtime.opened_device import OpenedDevice, drain
from tensorspan_opencl.runtime.packed_weights import WithPackedWeights
from tensorspan_opencl.runtime.self_test import Failure, failure_of
from tensorspan_opencl.runtime.stores import WithStores
from tensorspan_opencl.target import Target

# Sharing an array's memory has a fixed cost, so arrays smaller than this are copied instead.
_SHARED_FROM = 2**16
# Uploads up to this size get spare room, so that feeds of changing sizes reuse a few buffers.
_ROUNDED_UP_TO = 2**24
# No temporary is this many times larger than the largest tensor in its node's definition.
_MAX_GROWTH = 16
# A symbolic size counts as near that limit this much earlier, so that its guard seldom fails.
_ROOM_TO_GROW = 16
# A program with more bytes of weights than this, or than this share of the memory, holds them only
# once, and so has no packed copies.
_MOST_PACKED, _PACKED_SHARE = 2**28, 0.1


class OpenCLDevice(Device):
    """One device of an OpenCL driver. `Device` documents the methods that a session calls."""

    takes_sizes = True

    extra_dtypes = EXTRA_DTYPES

    def __init__(self, device: cl.Device, schedule: str | None = None) -> None:
        """`schedule` is "cpu" or "gpu", to use that kind of schedule whatever the device is."""
        self._device = device
        self.type = cast(Any, drivers.kind_of(device))
        self._model = f"{device.name.strip()} ({device.platform.name.strip()})"
        self.driver_version = device.driver_version.strip()
        self.target = drivers.target_of(device, schedule)
        self._has_float64 = bool(device.double_fp_config)
        self._largest = device.max_mem_alloc_size
        self.memory_bytes = device.global_mem_size
        self._shares_memory = self.type == "CPU" and not self.target.gpu
        self._lock = DriverLock(self._model)
        self._opened: OpenedDevice | None = None

    @functools.cached_property
    def _failure(self) -> Failure | None:
        """That of the self-test, which waits until the device may be used, since it is slow."""
        return failure_of(self._device)

    @functools.cached_property
    def costs(self) -> Costs | None:  # type: ignore[override]
        """A device that has failed its self-test has none, and so is never chosen by default."""
        return None if self._failure else drivers.costs_of(self._device)

    @functools.cached_property
    def description(self) -> str:  # type: ignore[override]
        """The device's model and platform, and why it has failed its self-test if it has."""
        if self._failure is None:
            return self._model
        return f"{self._model}, which failed its self-test: {self._failure.reason}"

    @property
    def opened(self) -> OpenedDevice:
        """The driver's objects. They are made on first use, since that takes time and memory."""
        return self._opened or self._lock.call(self._open)

    def _open(self) -> OpenedDevice:
        if self._failure and self._failure.is_lasting:
            raise UnavailableError(f"{self.description}. Update the driver, or use another device.")
        try:
            opened = self._opened or OpenedDevice(self._device, self._lock, self.target.gpu)
        except cl.Error as error:
            raise UnavailableError(f"{self.description} cannot be opened: {error}") from error
        self._opened = self._opened or opened  # A signal handler may have opened it meanwhile.
        return self._opened

    def matches(self, words: Sequence[str]) -> bool:
        """Whether each word occurs in the name of the device's platform or its vendor."""
        platform = self._device.platform
        names = f"{platform.name} {platform.vendor} {'pocl' * pocl.is_pocl(self._device)}"
        return all(word.lower() in names.lower() for word in words)

    def supports(self, node: Node) -> bool | str:
        """True, or the reason why not: a missing kernel or dtype, or too large a buffer."""
        sizes = [x.nbytes for x in (*node.inputs, node.output)]
        if reason := self._too_large("tensor", sizes):
            return reason
        parts = list(_with_definitions(node))
        if reason := next(filter(None, (self._objection(*part) for part in parts)), None):
            return reason
        # Many values in a definition, such as a convolution's windows, are never stored. Only
        # planning the node tells which are, and that is slow, so we do it only near the limit.
        sizes += (part.output.nbytes for part, _ in parts)
        safe = self._largest // _MAX_GROWTH
        rooms = ((size, _ROOM_TO_GROW if is_symbolic(size) else 1) for size in dict.fromkeys(sizes))
        if all(current(size) * room <= safe and size <= safe for size, room in rooms):
            return True
        return self._too_large("temporary", self._temporaries(node)) or True

    def _too_large(self, kind: str, sizes: Sequence[int]) -> str | None:
        """The reason to refuse buffers of these sizes in bytes, if one is above the limit."""
        if all(size <= self._largest for size in sizes):
            return None
        size = max(map(current, sizes))
        return f"it allows {self._largest:,} bytes in one buffer, and a {kind} has {size:,}"

    def _objection(self, node: Node, is_known: bool) -> str | None:
        values = (*node.inputs, node.output)
        if not self._has_float64 and any(x.dtype == np.float64 for x in values):
            return "it has no float64"
        return None if is_known else f"it has no kernel for {node.op}"

    def _temporaries(self, node: Node) -> list[int]:
        """The sizes of the scratch buffers that the node needs when it runs alone."""
        values = (*node.inputs, node.output)
        if not all(x.size for x in values):
            return []
        numbers = _flattened((*(x.shape for x in values), *node.attrs.values()))
        symbols = next((x.symbols.sizes for x in numbers if type(x) is Size), ())
        program = Program(tuple(dict.fromkeys(node.inputs)), (node,), (node.output,), sizes=symbols)
        graph = lower(program, self.target)
        return plan_memory(graph, plan_launches(graph, self.target)).scratch_sizes

    def compile(self, program: Program) -> Executable:
        """Write the program's kernels and build the new ones, in a child process.

        This takes no lock, so other threads can go on using the device.
        """
        drivers.require_same_process()
        opened, target = self.opened, self.target
        opened.kernels.expect(len(program.nodes))
        weights = sum(current(program.inputs[i].nbytes) for i in program.constant)
        room = min(_MOST_PACKED, self._device.global_mem_size * _PACKED_SHARE)
        if program.is_memory_tight or weights > room:
            program = dataclasses.replace(program, constant=frozenset())
        while True:
            graph = lower(program, target)
            launches = plan_launches(graph, target)
            try:
                kernels, builds = opened.kernels.get([x.source() for x in launches])
                limits = [self._largest_group(kernel) for kernel in kernels]
                if all(x.group_size <= limit for x, limit in zip(launches, limits, strict=True)):
                    sequence = KernelSequence(opened, graph, launches, kernels, builds)
                    return self._adapted(sequence, graph, len(program.inputs))
                # A kernel that needs many registers may not fit the group it was written for.
                target = dataclasses.replace(target, group_size=target.group_size // 2)
            except cl.Error as error:
                raise UnavailableError(f"{self.description} refused a kernel: {error}") from error
            except UnavailableError as error:
                if not (target.tensor_cores and _has_assembly(launches)):
                    raise
                warnings.warn(f"using slower kernels for matrices, as {error}", stacklevel=2)
                target = _more_portable(target)

    def _adapted(self, kernels: Executable, graph: KernelGraph, input_count: int) -> Executable:
        """Let `kernels` take and give the program's own buffers, where `graph` has other ones."""
        if copies := graph.inputs[input_count:]:
            kernels = WithPackedWeights(self, kernels, input_count, copies)
        return WithStores(self.opened, kernels, graph.appends) if graph.appends else kernels

    def _largest_group(self, kernel: cl.Kernel) -> int:
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return max(cast(int, kernel.get_work_group_info(query, self._device)), 1)

    def upload(self, array: NDArray[Any]) -> Buffer:
        """Copy an array to the device."""
        return self._lock.call(self._filled, array, self.opened.transfers.write)

    def _filled(self, array: NDArray[Any], write: Callable[[Any, NDArray[Any]], None]) -> Buffer:
        memory, size = self.opened.memory, array.nbytes
        size = memory.with_room(size) if size <= _ROUNDED_UP_TO else size
        buffer = Buffer(memory.allocate(size), array.dtype, array.shape)
        if array.size:
            write(buffer.memory, np.ascontiguousarray(array))
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        """Copy a buffer to a new array."""
        array = np.empty(buffer.shape, buffer.dtype)
        if array.size:
            memory = self._memory_of(buffer)
            self._lock.call(self.opened.transfers.read, memory, array, buffer.ready)
        return array

    def borrow(self, array: NDArray[Any]) -> Buffer:
        """Share a large array's memory if the device is a CPU, and otherwise copy the array."""
        fits = _SHARED_FROM <= array.nbytes <= self._largest
        if not (self._shares_memory and fits and array.flags.c_contiguous and array.flags.aligned):
            return self._lock.call(self._filled, array, self.opened.transfers.write_later)
        context, flags = self.opened.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        memory = self._lock.call(lambda: cl.Buffer(context, flags, hostbuf=array))
        return Buffer(memory, array.dtype, array.shape, is_borrowed=True)

    def lend(self, buffer: Buffer) -> NDArray[Any]:
        """Share a large buffer's memory if the device is a CPU, and otherwise copy the buffer."""
        if not self._shares_memory or buffer.is_borrowed or _nbytes(buffer) < _SHARED_FROM:
            return self.download(buffer)
        queue, memory, access = self.opened.queue, self._memory_of(buffer), cl.map_flags.READ
        mapped, _ = self._lock.call(
            lambda: cl.enqueue_map_buffer(queue, memory, access, 0, buffer.shape, buffer.dtype)
        )
        return np.asarray(_Loan(mapped, buffer))

    def copy_from(self, source: Device, buffer: Buffer) -> Buffer | None:
        """Copy directly from a device that shares this one's context."""
        if not isinstance(source, OpenCLDevice) or source.opened.context != self.opened.context:
            return None
        opened, size, memory = self.opened, _nbytes(buffer), source._memory_of(buffer)
        source._lock.call(drain, source.opened.queue)

        def copy() -> Buffer:
            copied = Buffer(opened.memory.allocate(size), buffer.dtype, buffer.shape)
            if size:
                # We wait because the source's queue knows nothing of this copy, and might reuse
                # the memory.
                cl.enqueue_copy(opened.queue, copied.memory, memory, byte_count=size).wait()
            return copied

        return self._lock.call(copy)

    def wait(self) -> None:
        """Block until the device's queue is empty."""
        if self._opened is not None:
            self._lock.call(self._opened.finish)

    def release_memory(self) -> None:
        """Free the scratch buffers, the pool's idle buffers and the pinned memory."""
        if self._opened is not None and not drivers.is_forked:
            self._lock.call(self._opened.memory.release)
            self._lock.call(self._opened.transfers.release)

    def _memory_of(self, buffer: Buffer) -> Any:
        """The buffer's memory, once every kernel that writes to it is in the queue."""
        if buffer.finish_writing:
            self._lock.call(buffer.finish_writing)
        return buffer.memory


def _with_definitions(node: Node) -> Iterator[tuple[Node, bool]]:
    """The node and all those that define it, each with whether it has a kernel or a definition."""
    has_kernel = node.op in POINTWISE or node.op in REWRITTEN
    definition = None if has_kernel else decompose(node)
    yield node, has_kernel or definition is not None
    for part in definition.nodes if definition else ():
        yield from _with_definitions(part)


def _flattened(item: Any) -> list[Any]:
    return [x for part in item for x in _flattened(part)] if isinstance(item, tuple) else [item]


def _has_assembly(launches: Sequence[Launch]) -> bool:
    return any(ptx.is_assembly(x) for launch in launches for x in launch.template.helpers)


def _more_portable(target: Target) -> Target:
    """The target without the newest of the NVIDIA instructions that it still has."""
    return dataclasses.replace(target, tensor_cores=target.warp_groups, warp_groups=False)


def _nbytes(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


class _Loan:
    """The base of a lent array. It keeps the memory out of the pool for as long as that lives."""

    def __init__(self, mapped: NDArray[Any], buffer: Buffer) -> None:
        self.__array_interface__ = mapped.__array_interface__
        self._owners = (buffer, mapped)
