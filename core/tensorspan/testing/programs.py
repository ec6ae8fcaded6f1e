"""Rewriting and running the suite's programs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensorspan.backend import Device, Node, Program, Value, decompose
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.program import renumbered
from tensorspan.dtypes import NDArray
from tensorspan.errors import UnavailableError


def _copied(
    program: Program, inputs: Sequence[Value], ids: Iterator[int]
) -> tuple[list[Node], list[Value]]:
    """The program's nodes and outputs when it is applied to `inputs`, with fresh ids."""
    new = {old.id: value for old, value in zip(program.inputs, inputs, strict=True)}
    nodes = []
    for node in program.nodes:
        new[node.output.id] = output = Value(next(ids), node.output.dtype, node.output.shape)
        nodes.append(Node(node.op, tuple(new[x.id] for x in node.inputs), output, node.attrs))
    return nodes, [new[value.id] for value in program.outputs]


def side_by_side(programs: Iterable[Program]) -> Program:
    """One program with the inputs, nodes and outputs of all, for a device that is slow to build."""
    ids = itertools.count()
    inputs: list[Value] = []
    nodes: list[Node] = []
    outputs: list[Value] = []
    for program in programs:
        own_inputs = [Value(next(ids), x.dtype, x.shape) for x in program.inputs]
        own_nodes, own_outputs = _copied(program, own_inputs, ids)
        inputs += own_inputs
        nodes += own_nodes
        outputs += own_outputs
    return renumbered(inputs, nodes, outputs)


def expanded(program: Program, keeps: Callable[[Node], bool]) -> Program:
    """The program with definitions in place of the composites that `keeps` turns down."""
    values = (*program.inputs, *(node.output for node in program.nodes))
    ids = itertools.count(max(value.id for value in values) + 1)
    pending, nodes = list(reversed(program.nodes)), []
    while pending:
        node = pending.pop()
        definition = decompose(node)
        if definition is None or keeps(node):
            nodes.append(node)
        else:
            # A definition's result is its last node, and takes the place of the composite's.
            *steps, last = _copied(definition, node.inputs, ids)[0]
            pending += [Node(last.op, last.inputs, node.output, last.attrs), *reversed(steps)]
    return renumbered(program.inputs, nodes, program.outputs)


def as_taken_by(device: Device, program: Program) -> Program:
    """The program as a session would give it to the device."""
    return expanded(program, lambda node: device.supports(node) is True)


def refusal(device: Device, program: Program) -> str | None:
    """Why the device does not take every node of the program, or None if it does."""
    return refusals(device, [program])[0]


def refusals(device: Device, programs: Sequence[Program]) -> list[str | None]:
    """`refusal` for each program, from one question to the device."""
    answers = iter(device.supports_all([node for program in programs for node in program.nodes]))
    each = [list(itertools.islice(answers, len(program.nodes))) for program in programs]
    return [next((str(answer) for answer in own if answer is not True), None) for own in each]


def run(device: Device, program: Program, arrays: Sequence[NDArray]) -> list[NDArray]:
    outputs = device.compile(program)(*map(device.upload, arrays))
    return [device.download(buffer) for buffer in outputs]


def run_on_reference(program: Program, arrays: Sequence[NDArray]) -> list[NDArray]:
    return run(_reference(), expanded(program, lambda node: False), arrays)


@functools.cache
def _reference() -> Device:
    devices = devices_of("reference")
    if not devices:
        raise UnavailableError("the reference backend is missing; install tensorspan again")
    return devices[0]
