"""Launching a compiled program."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl as cl

from tensorspan.backend import Executable, KernelTime
from tensorspan_opencl.codegen.c_types import SCALARS
from tensorspan_opencl.codegen.writer import Number
from tensorspan_opencl.compiler.launches import Launch
from tensorspan_opencl.compiler.lowering import KernelGraph
from tensorspan_opencl.compiler.memory_plan import nbytes, plan_memory
from tensorspan_opencl.runtime.engine import Engine, drain
from tensorspan_opencl.runtime.memory import Buffer


class KernelSequence(Executable):
    """Each launch has a kernel object of its own, which keeps its arguments between calls. A call
    sets only its outputs, and the inputs that are not those of the last call."""

    def __init__(
        self,
        engine: Engine,
        lowered: KernelGraph,
        launches: Sequence[Launch],
        kernels: Sequence[cl.Kernel],
        extras: Sequence[Sequence[Number]],
        builds: int,
    ) -> None:
        self.launches, self.builds = len(launches), builds
        plan = plan_memory(lowered, launches)
        self._engine, self._slot_sizes, self._slots_version = engine, plan.scratch_sizes, -1
        self._labels = [(launch.name, launch.nodes) for launch in launches]
        self._outputs = [
            (x.dtype, x.shape, nbytes(x), plan.overwrites.get(i))
            for i, x in enumerate(lowered.outputs)
        ]
        self._donated = lowered.overwritten
        self._in_slots: list[tuple[cl.Kernel, int, int]] = []
        own = range(len(lowered.inputs) + len(lowered.outputs))
        self._users: list[list[tuple[cl.Kernel, int]]] = [[] for _ in own]
        self._bound = [-1 for _ in own]
        self._steps: list[tuple[cl.Kernel, tuple[int], tuple[int]]] = []
        for launch, kernel, extra in zip(launches, kernels, extras, strict=True):
            for number, argument in enumerate([*launch.arguments, *extra]):
                if isinstance(argument, Number):
                    kernel.set_arg(number, SCALARS[argument.type](argument.value))
                elif argument in plan.own:
                    self._users[plan.own[argument]].append((kernel, number))
                else:
                    self._in_slots.append((kernel, number, plan.scratch[argument]))
            size = launch.group_size
            self._steps.append((kernel, (launch.groups * size,), (size,)))

    def __call__(self, *inputs: Buffer) -> Sequence[Buffer]:
        with self._engine.guard:
            return self._enqueue(self._engine.queue, inputs)[0]

    def profile(self, *inputs: Buffer) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        engine = self._engine
        with engine.guard:
            drain(engine.queue)
            try:
                outputs, events = self._enqueue(engine.timed_queue, inputs)
            finally:
                drain(engine.timed_queue)
            times = [(event.profile.start, event.profile.end) for event in events]
            origin = events[0].profile.queued if events else 0
        return outputs, [
            KernelTime(name, max(start - origin, 0) * 1e-9, (end - start) * 1e-9, nodes)
            for (name, nodes), (start, end) in zip(self._labels, times, strict=True)
        ]

    def _enqueue(
        self, queue: cl.CommandQueue, inputs: Sequence[Buffer]
    ) -> tuple[list[Buffer], list[cl.Event]]:
        memory = self._engine.memory
        if self._donated:
            inputs = [self._owned(x) if i in self._donated else x for i, x in enumerate(inputs)]
        if self._slots_version != memory.slots_version:
            memory.reserve(self._slot_sizes)
            for kernel, number, slot in self._in_slots:
                kernel.set_arg(number, memory.slots[slot])
            self._slots_version = memory.slots_version
        outputs = [
            Buffer(memory.allocate(size) if donor is None else inputs[donor].memory, dtype, shape)
            for dtype, shape, size, donor in self._outputs
        ]
        if queue is not self._engine.queue:
            drain(self._engine.queue)  # New memory is touched through the main queue.

        bound, borrows = self._bound, False
        for place, buffer in enumerate((*inputs, *outputs)):
            borrows |= buffer.is_borrowed
            if bound[place] != buffer.serial:
                bound[place] = -1  # In case the call is interrupted.
                for kernel, number in self._users[place]:
                    kernel.set_arg(number, buffer.memory)
                bound[place] = buffer.serial
        try:
            events = [cl.enqueue_nd_range_kernel(queue, *step) for step in self._steps]
        finally:
            # The owner of borrowed memory may change it, or free it, as soon as the call returns.
            if borrows:
                queue.finish()
        queue.flush()
        return outputs, events

    def _owned(self, buffer: Buffer) -> Buffer:
        """`buffer`, or a copy if its memory is a numpy array's, which must not be overwritten."""
        if not buffer.is_borrowed:
            return buffer
        engine, size = self._engine, buffer.memory.size
        copy = Buffer(engine.memory.allocate(size), buffer.dtype, buffer.shape)
        cl.enqueue_copy(engine.queue, copy.memory, buffer.memory, byte_count=size).wait()
        return copy
