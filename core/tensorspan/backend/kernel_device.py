"""`KernelDevice`, the simplest way to write a device: one function for each op."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from tensorspan.backend.catalog import ANY
from tensorspan.backend.device import Buffer, Device, Executable, KernelTime
from tensorspan.backend.program import Node, Program
from tensorspan.backend.sizes import holds_size
from tensorspan.dtypes import NumpyDType, extra_name


class KernelDevice(Device):
    """A device that runs a program one node at a time, calling a function for each.

    A subclass sets `kernels` and implements `upload` and `download`. It also sets `dtypes` unless
    it can hold them all. To fuse nodes, or to hand a whole program to another compiler, subclass
    `Device` instead.
    """

    kernels: Mapping[str, Callable[..., Buffer]]
    """The function for each op, by the op's name.

    It is called as `kernel(*input_buffers, **attributes)`, and returns the buffer of the result. It
    must leave its inputs unchanged.
    """
    dtypes: Collection[NumpyDType] = ANY
    """The numpy dtypes that the device can hold. By default, all but the extra dtypes."""

    def supports(self, node: Node) -> bool | str:
        """Accept a node if its op is in `kernels` and the device can hold all of its dtypes."""
        if node.op not in self.kernels:
            return f"it has no kernel for {node.op}"
        for value in (*node.inputs, node.output):
            if value.dtype not in self.dtypes and extra_name(value.dtype) not in self.extra_dtypes:
                return f"it has no {value.dtype}"
        return True

    def compile(self, program: Program) -> Executable:
        """Return an executable that calls the kernel of each node in turn."""
        return _NodeByNode(self, program)


class _NodeByNode(Executable):
    """A program as a list of kernel calls. Each buffer is dropped after its last use."""

    def __init__(self, device: KernelDevice, program: Program) -> None:
        self._device, self._program = device, program
        self.launches = len(program.nodes)
        self._sizes: Sequence[int] = ()
        last_use = {value.id: i for i, node in enumerate(program.nodes) for value in node.inputs}
        for value in program.outputs:
            last_use.pop(value.id, None)
        self._steps = [
            (
                self._kernel(node),
                [value.id for value in node.inputs],
                node.output.id,
                {value.id for value in node.inputs if last_use.get(value.id) == i},
            )
            for i, node in enumerate(program.nodes)
        ]

    def _kernel(self, node: Node) -> Callable[..., Buffer]:
        """Bind a node's attributes. Those with symbolic sizes are worked out at each call."""
        kernel, items = self._device.kernels[node.op], [*node.attrs.items()]
        if not holds_size(items):
            return functools.partial(kernel, **node.attrs)
        attributes = self._program.size_function(items)
        return lambda *buffers: kernel(*buffers, **dict(attributes(*self._sizes)))

    def _run(self, inputs: Sequence[Buffer], after_each: Callable[[], None] | None) -> list[Buffer]:
        buffers = {v.id: buffer for v, buffer in zip(self._program.inputs, inputs, strict=False)}
        self._sizes = inputs[len(buffers) :]
        for kernel, operands, output, no_longer_needed in self._steps:
            buffers[output] = kernel(*[buffers[operand] for operand in operands])
            for operand in no_longer_needed:
                del buffers[operand]
            if after_each:
                after_each()
        return [buffers[value.id] for value in self._program.outputs]

    def __call__(self, *inputs: Buffer) -> Sequence[Buffer]:
        return self._run(inputs, None)

    def profile(self, *inputs: Buffer) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """Run the program, waiting for the device after each node in order to time it."""
        marks = [time.perf_counter()]

        def mark() -> None:
            self._device.wait()
            marks.append(time.perf_counter())

        outputs = self._run(inputs, mark)
        return outputs, [
            KernelTime(node.op, marks[i] - marks[0], marks[i + 1] - marks[i], (i,))
            for i, node in enumerate(self._program.nodes)
        ]
