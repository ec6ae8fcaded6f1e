"""Launching the kernels of a compiled program."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tensorspan.backend import Array, Executable, KernelTime
from tensorspan_opencl.codegen.c_types import SCALARS
from tensorspan_opencl.codegen.writer import Number
from tensorspan_opencl.compiler.launches import Launch
from tensorspan_opencl.compiler.lowering import KernelGraph
from tensorspan_opencl.compiler.memory_plan import plan_memory
from tensorspan_opencl.extents import is_symbolic
from tensorspan_opencl.runtime.layout import Layout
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


def _early_scalars(lowered: KernelGraph, launches: Sequence[Launch]) -> list[tuple[int, int]]:
    """Pair each scalar output with the launch that writes it, unless that is the last launch.

    The host can read such a scalar, as it does a check's status, while later kernels still run.
    """
    writers = {array: i for i, launch in enumerate(launches[:-1]) for array in launch.writes}
    outputs = enumerate(zip(lowered.outputs, lowered.shapes, strict=True))
    return [(i, writers[x]) for i, (x, shape) in outputs if not shape and x in writers]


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
    sets only its outputs, and those inputs and sizes that differ from the last call's.
    """

    def __init__(
        self,
        opened: OpenedDevice,
        lowered: KernelGraph,
        launches: Sequence[Launch],
        kernels: Sequence[cl.Kernel],
        builds: int,
    ) -> None:
        self.launches, self.builds = len(launches), builds
        plan = plan_memory(lowered, launches)
        self._opened, self._input_count = opened, len(lowered.inputs)
        self._labels = [(launch.name, launch.nodes) for launch in launches]
        self._group_sizes = [(x.group_size,) for x in launches]
        self._results = [(x.dtype, plan.overwrites.get(i)) for i, x in enumerate(lowered.outputs)]
        self._donated = lowered.overwritten
        self._numbers: list[tuple[_Argument, Any]] = []
        self._scratch_users: list[tuple[_Argument, int]] = []
        # For each input and then each output, the arguments that take it.
        self._users: list[list[_Argument]] = [[] for _ in (*lowered.inputs, *lowered.outputs)]
        size_users: dict[Number, list[_Argument]] = {}
        for i, launch in enumerate(launches):
            for j, argument in enumerate(launch.arguments):
                if not isinstance(argument, Array):
                    if is_symbolic(argument.value):
                        size_users.setdefault(argument, []).append((i, j))
                    else:
                        self._numbers.append(((i, j), SCALARS[argument.type](argument.value)))
                elif argument in plan.own:
                    self._users[plan.own[argument]].append((i, j))
                else:
                    self._scratch_users.append(((i, j), plan.scratch[argument]))
        updates = [i for place in self._donated for i, _ in self._users[place]]
        self._first_update = min(updates, default=len(launches))
        self._early_scalars = _early_scalars(lowered, launches) if opened.is_gpu else []
        # For each size that kernels take, its width in bytes and the arguments that take it.
        self._size_users = [(8 if "long" in x.type else 4, at) for x, at in size_users.items()]
        self._layout = Layout(lowered, launches, [x.value for x in size_users], plan.scratch_sizes)
        self._use(kernels)

    def __call__(self, *arguments: Any) -> Sequence[Buffer]:
        return self._opened.lock.call(self._run, self._opened.queue, arguments)[0]

    def profile(self, *arguments: Any) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """Return the outputs of a call, and the time that the driver measured for each kernel."""
        return self._opened.lock.call(self._profile, arguments)

    def _profile(self, arguments: Sequence[Any]) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        try:
            outputs, events = self._run(self._opened.timed_queue, arguments)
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
        self._sizes: Sequence[int] | None = None
        self._bound_sizes: list[int | None] = [None] * len(self._size_users)
        if not self._layout.is_sized:
            self._resize(())

    def _resize(self, sizes: Sequence[int]) -> None:
        """Prepare for calls in which the symbols have the values `sizes`."""
        self._sizes, kernels, bound = None, self._kernels, self._bound_sizes
        scalars, items, outputs, self._scratch_sizes = self._layout.at(
            sizes, self._opened.memory.with_room
        )
        for place, value in enumerate(scalars):
            if value != bound[place]:
                bound[place] = None
                width, users = self._size_users[place]
                data = (value % (1 << 8 * width)).to_bytes(width, sys.byteorder)
                for i, j in users:
                    # `set_arg` would first try, slowly, to take the bytes for a buffer.
                    kernels[i]._set_arg_buf(j, data)  # type: ignore[attr-defined]
                bound[place] = value
        self._outputs = [*zip(self._results, outputs, strict=True)]
        self._steps: list[_Step] = [*zip(kernels, items, self._group_sizes, strict=True)]
        self._reserved, self._sizes = -1, sizes

    def _twin(self) -> KernelSequence:
        """The same launches, with kernel objects whose arguments no other call sets."""
        twin = copy.copy(self)
        twin._use([cl.Kernel(x.program, x.function_name) for x in self._kernels])
        return twin

    def _run(
        self, queue: cl.CommandQueue, arguments: Sequence[Any]
    ) -> tuple[list[Buffer], list[cl.Event]]:
        opened, memory = self._opened, self._opened.memory
        inputs, sizes = arguments[: self._input_count], arguments[self._input_count :]
        if opened.is_launching:
            # A signal handler or a finalizer has interrupted another call on this thread. That
            # call still needs the scratch buffers, and perhaps these very kernel objects.
            twin = self._twin()
            twin._resize(sizes)
            scratch = [memory.allocate(size) for size in twin._scratch_sizes]
            return twin._enqueue(queue, inputs, -2, scratch)
        try:
            opened.is_launching = True
            if sizes != self._sizes:
                self._resize(sizes)
            serial, shared = memory.scratch
            if serial != self._reserved:
                serial, shared = memory.reserve_scratch(self._scratch_sizes)
                self._reserved = serial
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
        outputs = []
        for (dtype, donor), (shape, size) in self._outputs:
            place = memory.allocate(size) if donor is None else inputs[donor].memory
            outputs.append(Buffer(place, dtype, shape))
        if queue is not self._opened.queue:
            drain(self._opened.queue)  # The inputs and new memory are written through that queue.
        buffers = (*inputs, *outputs)
        borrows = self._bind(buffers, serial, scratch)

        events: list[cl.Event] = []
        try:
            _launch(queue, self._steps, events)
            for number, launch in self._early_scalars:
                outputs[number].ready = events[launch]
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
            if bound[place] != buffer.serial:
                bound[place] = -1
                for i, j in self._users[place]:
                    kernels[i].set_arg(j, buffer.memory)
                bound[place] = buffer.serial
            if buffer.is_borrowed:
                borrows = True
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
