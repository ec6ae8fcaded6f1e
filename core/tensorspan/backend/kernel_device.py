"""A device made from a table of one function per op."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from tensorspan.backend.catalog import ANY
from tensorspan.backend.device import Buffer, Device, Executable, KernelTime
from tensorspan.backend.program import Node, Program
from tensorspan.dtypes import NumpyDType


class KernelDevice(Device):
    """Runs a program node by node. A subclass gives `kernels`, `upload` and `download`."""

    kernels: Mapping[str, Callable[..., Buffer]]
    """For each op, a function called as `kernel(*input_buffers, **attributes)`."""
    dtypes: Collection[NumpyDType] = ANY
    """The dtypes that the device can hold."""

    def supports(self, node: Node) -> bool | str:
        if node.op not in self.kernels:
            return f"it has no kernel for {node.op}"
        for value in (*node.inputs, node.output):
            if value.dtype not in self.dtypes:
                return f"it has no {value.dtype}"
        return True

    def compile(self, program: Program) -> Executable:
        return _NodeByNode(self, program)


class _NodeByNode(Executable):
    def __init__(self, device: KernelDevice, program: Program) -> None:
        self._device, self._program = device, program
        self.launches = len(program.nodes)
        last_use = {value.id: i for i, node in enumerate(program.nodes) for value in node.inputs}
        for value in program.outputs:
            last_use.pop(value.id, None)
        self._steps = [
            (
                functools.partial(device.kernels[node.op], **node.attrs),
                [value.id for value in node.inputs],
                node.output.id,
                {value.id for value in node.inputs if last_use.get(value.id) == i},
            )
            for i, node in enumerate(program.nodes)
        ]

    def _run(self, inputs: Sequence[Buffer], after_each: Callable[[], None] | None) -> list[Buffer]:
        buffers = {v.id: buffer for v, buffer in zip(self._program.inputs, inputs, strict=True)}
        for kernel, operands, output, dead in self._steps:
            buffers[output] = kernel(*[buffers[operand] for operand in operands])
            for operand in dead:
                del buffers[operand]
            if after_each:
                after_each()
        return [buffers[value.id] for value in self._program.outputs]

    def __call__(self, *inputs: Buffer) -> Sequence[Buffer]:
        return self._run(inputs, None)

    def profile(self, *inputs: Buffer) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        marks = [time.perf_counter()]

        def mark() -> None:
            self._device.wait()
            marks.append(time.perf_counter())

        outputs = self._run(inputs, mark)
        return outputs, [
            KernelTime(node.op, marks[i] - marks[0], marks[i + 1] - marks[i], (i,))
            for i, node in enumerate(self._program.nodes)
        ]
