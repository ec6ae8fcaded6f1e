"""An OpenCL device, as a session sees it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tensorspan.backend import Device, Executable, Node, Program, decompose
from tensorspan_opencl.compiler.inlining import POINTWISE
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import REWRITTEN, lower
from tensorspan_opencl.compiler.variants import Variants
from tensorspan_opencl.runtime import drivers, pocl
from tensorspan_opencl.runtime.engine import Engine, Guard, drain
from tensorspan_opencl.runtime.executable import KernelSequence
from tensorspan_opencl.runtime.memory import Buffer

# Sharing memory has a fixed cost, for which this much can be copied.
_SHARED_FROM = 2**16


class OpenCLDevice(Device):
    def __init__(self, device: cl.Device, schedule: str | None = None) -> None:
        """`schedule` is "cpu" or "gpu", to use those schedules whatever the device is."""
        self._device = device
        self.type = cast(Any, drivers.kind_of(device))
        self.description = f"{device.name.strip()} ({device.platform.name.strip()})"
        self.costs = drivers.costs_of(device)
        self.target = drivers.target_of(device, schedule)
        self._has_float64 = bool(device.double_fp_config)
        self._largest = device.max_mem_alloc_size
        self._shares_memory = self.type == "CPU" and not self.target.gpu
        self._variants = Variants(self.target.max_arguments)
        # A build can take seconds, and must not hold up the threads that only run programs.
        self._guard, self._build_guard = Guard(self.description), Guard(self.description)
        self._engine: Engine | None = None

    @property
    def engine(self) -> Engine:
        """The device is opened on first use, since that takes time and memory."""
        if self._engine is None:
            with self._guard:
                self._engine = self._engine or Engine(self._device, self._guard, self.target.gpu)
        return self._engine

    def matches(self, words: Sequence[str]) -> bool:
        platform = self._device.platform
        names = f"{platform.name} {platform.vendor} {'pocl' * pocl.is_pocl(self._device)}"
        return all(word.lower() in names.lower() for word in words)

    def supports(self, node: Node) -> bool | str:
        # What is inside a composite, such as a convolution's windows, is never stored.
        size = max(x.nbytes for x in (*node.inputs, node.output))
        if size > self._largest:
            return f"it allows {self._largest:,} bytes in one buffer, and a tensor has {size:,}"
        return self._has_kernel(node)

    def _has_kernel(self, node: Node) -> bool | str:
        if not self._has_float64 and any(
            x.dtype == np.float64 for x in (*node.inputs, node.output)
        ):
            return "it has no float64"
        if node.op in POINTWISE or node.op in REWRITTEN:
            return True
        if (definition := decompose(node)) is None:
            return f"it has no kernel for {node.op}"
        answers = (self._has_kernel(part) for part in definition.nodes)
        return next((answer for answer in answers if answer is not True), True)

    def compile(self, program: Program) -> Executable:
        engine, target = self.engine, self.target
        structure = hash(tuple(node.op for node in program.nodes))
        with self._build_guard:
            while True:
                lowered = lower(program, target)
                launches = plan_launches(lowered, target)
                chosen = [
                    self._variants.choose(
                        (structure, x.nodes[0], x.nodes[-1]), x.template, x.constants
                    )
                    for x in launches
                ]
                kernels, builds = engine.library.kernels([source for source, _ in chosen])
                # A kernel that needs many registers may not fit the group that it was written for.
                limits = map(self._largest_group, kernels)
                if all(x.group_size <= limit for x, limit in zip(launches, limits, strict=True)):
                    extras = [extra for _, extra in chosen]
                    return KernelSequence(engine, lowered, launches, kernels, extras, builds)
                target = dataclasses.replace(target, group_size=target.group_size // 2)

    def _largest_group(self, kernel: cl.Kernel) -> int:
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return max(cast(int, kernel.get_work_group_info(query, self._device)), 1)

    def upload(self, array: NDArray[Any]) -> Buffer:
        engine = self.engine
        with self._guard:
            buffer = Buffer(engine.memory.allocate(array.nbytes), array.dtype, array.shape)
            if array.size:
                engine.transfers.write(buffer.memory, np.ascontiguousarray(array))
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        array = np.empty(buffer.shape, buffer.dtype)
        if array.size:
            with self._guard:
                self.engine.transfers.read(buffer.memory, array)
        return array

    def borrow(self, array: NDArray[Any]) -> Buffer:
        fits = _SHARED_FROM <= array.nbytes <= self._largest
        if not (self._shares_memory and fits and array.flags.c_contiguous and array.flags.aligned):
            return self.upload(array)
        with self._guard:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
            memory = cl.Buffer(self.engine.context, flags, hostbuf=array)
        return Buffer(memory, array.dtype, array.shape, is_borrowed=True)

    def lend(self, buffer: Buffer) -> NDArray[Any]:
        if not self._shares_memory or buffer.is_borrowed or _nbytes(buffer) < _SHARED_FROM:
            return self.download(buffer)
        with self._guard:
            mapped, _ = cl.enqueue_map_buffer(
                self.engine.queue, buffer.memory, cl.map_flags.READ, 0, buffer.shape, buffer.dtype
            )
        return np.asarray(_Loan(mapped, buffer))

    def copy_from(self, source: Device, buffer: Buffer) -> Buffer | None:
        if not isinstance(source, OpenCLDevice) or source.engine.context != self.engine.context:
            return None
        with source._guard:
            drain(source.engine.queue)
        with self._guard:
            size, queue = _nbytes(buffer), self.engine.queue
            copy = Buffer(self.engine.memory.allocate(size), buffer.dtype, buffer.shape)
            if size:
                # The source's queue does not know of this copy, and might reuse the memory.
                cl.enqueue_copy(queue, copy.memory, buffer.memory, byte_count=size).wait()
        return copy

    def wait(self) -> None:
        if self._engine is not None:
            with self._guard:
                self._engine.queue.finish()

    def release_memory(self) -> None:
        if self._engine is not None and not drivers.is_forked():
            with self._guard:
                self._engine.memory.release()
                self._engine.transfers.release()


def _nbytes(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


class _Loan:
    """The base of a lent array. It keeps the memory out of the pool while the array lives."""

    def __init__(self, mapped: NDArray[Any], buffer: Buffer) -> None:
        self.__array_interface__ = mapped.__array_interface__
        self._owners = (buffer, mapped)
