"""Launching the kernels of a compiled program."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tensorspan.backend import Array, Executable, KernelTime
from tensorspan_opencl.codegen.c_types import SCALARS
from tensorspan_opencl.codegen.writer import Number
from tensorspan_opencl.compiler.launches import Launch
from tensorspan_opencl.compiler.lowering import KernelGraph
from tensorspan_opencl.compiler.memory_plan import nbytes, plan_memory
from tensorspan_opencl.runtime.memory import Buffer
from tensorspan_opencl.runtime.opened_device import OpenedDevice, drain

# A kernel with its global size and its group size.
_Step = tuple[cl.Kernel, tuple[int], tuple[int]]
# The position of a launch, and of one of its arguments.
_Argument = tuple[int, int]


def _launch(queue: cl.CommandQueue, steps: Sequence[_Step], events: list[cl.Event]) -> None:
    """Launch the steps that have no event yet, and add their events.

    The loop runs in C, so not even Ctrl-C can come between a launch and the record of it.
    """
    enqueue = functools.partial(cl.enqueue_nd_range_kernel, queue)
    events.extend(itertools.starmap(enqueue, steps[len(events) :]))
    queue.flush()


class UnfinishedUpdate:
    """The remaining launches of a call that the driver refused after it had changed a table.

    Such a change cannot be undone, and repeating the call would apply it twice. So the call counts
    as done, and its remaining launches go ahead of the next use of any of its buffers. While the
    driver still refuses them, that use fails. Nothing ever sees half of the update.
    """

    def __init__(self, queue: cl.CommandQueue, steps: Sequence[_Step], memory: list[Any]) -> None:
        self._queue, self._steps, self._memory = queue, steps, memory
        self._events: list[cl.Event] = []

    def __call__(self) -> None:
        """Launch whatever remains, and then let go of the memory that the launches use."""
        _launch(self._queue, self._steps, self._events)
        self._memory = []


class KernelSequence(Executable):
    """The launches of one program.

    Each launch has a kernel object of its own, which keeps its arguments between calls. So a call
    sets only its outputs, and those inputs that differ from the last call's.
    """

    def __init__(
        self,
        opened: OpenedDevice,
        lowered: KernelGraph,
        launches: Sequence[Launch],
        kernels: Sequence[cl.Kernel],
        extras: Sequence[Sequence[Number]],
        builds: int,
    ) -> None:
        self.launches, self.builds = len(launches), builds
        plan = plan_memory(lowered, launches)
        self._opened, self._scratch_sizes = opened, plan.scratch_sizes
        self._labels = [(launch.name, launch.nodes) for launch in launches]
        self._sizes = [((x.groups * x.group_size,), (x.group_size,)) for x in launches]
        self._outputs = [
            (x.dtype, x.shape, nbytes(x), plan.overwrites.get(i))
            for i, x in enumerate(lowered.outputs)
        ]
        self._donated = lowered.overwritten
        self._numbers: list[tuple[_Argument, Any]] = []
        self._scratch_users: list[tuple[_Argument, int]] = []
        # For each input and then each output, the arguments that take it.
        self._users: list[list[_Argument]] = [[] for _ in (*lowered.inputs, *lowered.outputs)]
        for i, (launch, extra) in enumerate(zip(launches, extras, strict=True)):
            for j, argument in enumerate([*launch.arguments, *extra]):
                if not isinstance(argument, Array):
                    self._numbers.append(((i, j), SCALARS[argument.type](argument.value)))
                elif argument in plan.own:
                    self._users[plan.own[argument]].append((i, j))
                else:
                    self._scratch_users.append(((i, j), plan.scratch[argument]))
        updates = [i for place in self._donated for i, _ in self._users[place]]
        self._first_update = min(updates, default=len(launches))
        self._use(kernels)

    def __call__(self, *inputs: Buffer) -> Sequence[Buffer]:
        return self._opened.lock.call(self._run, self._opened.queue, inputs)[0]

    def profile(self, *inputs: Buffer) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """Return the outputs of a call, and the time that the driver measured for each kernel."""
        return self._opened.lock.call(self._profile, inputs)

    def _profile(self, inputs: Sequence[Buffer]) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        try:
            outputs, events = self._run(self._opened.timed_queue, inputs)
        finally:
            drain(self._opened.timed_queue)
        origin = events[0].profile.queued if events else 0
        times = [(event.profile.start, event.profile.end) for event in events]
        return outputs, [
            KernelTime(name, max(start - origin, 0) * 1e-9, (end - start) * 1e-9, nodes)
            for (name, nodes), (start, end) in zip(self._labels, times, strict=False)
        ]

    def _use(self, kernels: Sequence[cl.Kernel]) -> None:
        """Launch these kernel objects from now on. They have no arguments yet."""
        for (i, j), number in self._numbers:
            kernels[i].set_arg(j, number)
        self._bound_scratch, self._bound = -1, [-1] * len(self._users)
        self._kernels = kernels
        self._steps = [(x, *sizes) for x, sizes in zip(kernels, self._sizes, strict=True)]

    def _twin(self) -> KernelSequence:
        """The same launches, with kernel objects whose arguments no other call sets."""
        twin = copy.copy(self)
        twin._use([cl.Kernel(x.program, x.function_name) for x in self._kernels])
        return twin

    def _run(
        self, queue: cl.CommandQueue, inputs: Sequence[Buffer]
    ) -> tuple[list[Buffer], list[cl.Event]]:
        opened, memory = self._opened, self._opened.memory
        if opened.is_launching:
            # A signal handler or a finalizer has interrupted another call on this thread. That
            # call still needs the scratch buffers, and perhaps these very kernel objects.
            scratch = [memory.allocate(size) for size in self._scratch_sizes]
            return self._twin()._enqueue(queue, inputs, -2, scratch)
        try:
            opened.is_launching = True
            serial, shared = memory.scratch
            if serial != self._bound_scratch:
                serial, shared = memory.reserve_scratch(self._scratch_sizes)
            return self._enqueue(queue, inputs, serial, shared)
        finally:
            opened.is_launching = False

    def _enqueue(
        self, queue: cl.CommandQueue, inputs: Sequence[Buffer], serial: int, scratch: Sequence[Any]
    ) -> tuple[list[Buffer], list[cl.Event]]:
        memory = self._opened.memory
        for buffer in inputs:
            if buffer.finish_writing:
                buffer.finish_writing()
        if self._donated:
            # An update must not overwrite a numpy array, nor read one after the call has returned.
            inputs = [self._copied(x) if x.is_borrowed else x for x in inputs]
        outputs = [
            Buffer(memory.allocate(size) if donor is None else inputs[donor].memory, dtype, shape)
            for dtype, shape, size, donor in self._outputs
        ]
        if queue is not self._opened.queue:
            drain(self._opened.queue)  # The inputs and new memory are written through that queue.
        buffers = (*inputs, *outputs)
        borrows = self._bind(buffers, serial, scratch)

        events: list[cl.Event] = []
        try:
            _launch(queue, self._steps, events)
        except BaseException as error:
            if len(events) <= self._first_update:
                raise
            self._finish_later(queue, len(events), buffers, scratch)
            if not isinstance(error, cl.Error):
                raise
        finally:
            # The owner of borrowed memory may change it, or free it, as soon as the call returns.
            if borrows:
                queue.finish()
        return outputs, events

    def _bind(self, buffers: Sequence[Buffer], serial: int, scratch: Sequence[Any]) -> bool:
        """Set the arguments that have changed, and return whether any buffer is borrowed.

        Arguments are recorded as unknown while they are set, in case the call is interrupted.
        """
        kernels, bound, borrows = self._kernels, self._bound, False
        if self._bound_scratch != serial:
            self._bound_scratch = -1
            for (i, j), place in self._scratch_users:
                kernels[i].set_arg(j, scratch[place])
            self._bound_scratch = serial
        for place, buffer in enumerate(buffers):
            borrows |= buffer.is_borrowed
            if bound[place] != buffer.serial:
                bound[place] = -1
                for i, j in self._users[place]:
                    kernels[i].set_arg(j, buffer.memory)
                bound[place] = buffer.serial
        return borrows

    def _finish_later(
        self, queue: cl.CommandQueue, done: int, buffers: Sequence[Buffer], scratch: Sequence[Any]
    ) -> None:
        """Hand this call's kernel objects and scratch buffers over to an `UnfinishedUpdate`."""
        held = [*scratch, *(buffer.memory for buffer in buffers)]
        rest = UnfinishedUpdate(self._opened.queue, self._steps[done:], held)
        for buffer in buffers:
            buffer.finish_writing = rest
        with contextlib.suppress(cl.Error):
            self._opened.memory.release()
            drain(queue)
            rest()
            return
        self._use(self._twin()._kernels)

    def _copied(self, buffer: Buffer) -> Buffer:
        opened, size = self._opened, buffer.memory.size
        copied = Buffer(opened.memory.allocate(size), buffer.dtype, buffer.shape)
        cl.enqueue_copy(opened.queue, copied.memory, buffer.memory, byte_count=size).wait()
        return copied
