"""Combines, decomposes and runs the suite's programs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensorspan.backend import Device, Node, Program, Value, decompose
from tensorspan.backend.device import offer
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.program import renumbered
from tensorspan.dtypes import NDArray
from tensorspan.errors import UnavailableError


def _copied(
    program: Program, inputs: Sequence[Value], ids: Iterator[int]
) -> tuple[list[Node], list[Value]]:
    """Return copies of the nodes and outputs of `program` that read `inputs` and have new `ids`."""
    new = {old.id: value for old, value in zip(program.inputs, inputs, strict=True)}
    nodes = []
    for node in program.nodes:
        new[node.output.id] = output = Value(next(ids), node.output.dtype, node.output.shape)
        nodes.append(Node(node.op, tuple(new[x.id] for x in node.inputs), output, node.attrs))
    return nodes, [new[value.id] for value in program.outputs]


def side_by_side(programs: Iterable[Program]) -> Program:
    """Join `programs` into one that has all their inputs, nodes and outputs."""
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
    """Replace each composite in `program` by its definition, unless `keeps(node)` is true."""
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
    """Return `program` as a session would give it to `device`, with refused composites expanded."""
    return expanded(program, lambda node: offer(device, [node])[0] is True)


def refusal(device: Device, program: Program) -> str | None:
    """Return the reason why `device` refuses a node of `program`, or None if it takes them all."""
    return refusals(device, [program])[0]


def refusals(device: Device, programs: Sequence[Program]) -> list[str | None]:
    """Return the `refusal` of each program. The device, maybe remote, is asked only once."""
    answers = iter(offer(device, [node for program in programs for node in program.nodes]))
    each = [list(itertools.islice(answers, len(program.nodes))) for program in programs]
    return [next((str(answer) for answer in own if answer is not True), None) for own in each]


def run(device: Device, program: Program, arrays: Sequence[NDArray]) -> list[NDArray]:
    """Compile `program` on `device`, run it on `arrays`, and return its results as arrays."""
    outputs = device.compile(program)(*map(device.upload, arrays))
    return [device.download(buffer) for buffer in outputs]


def run_on_reference(program: Program, arrays: Sequence[NDArray]) -> list[NDArray]:
    """Return the results of `program` on the reference backend, with every composite decomposed."""
    return run(_reference(), expanded(program, lambda node: False), arrays)


@functools.cache
def _reference() -> Device:
    """Return the reference backend's device."""
    devices = devices_of("reference")
    if not devices:
        raise UnavailableError("the reference backend is missing; install tensorspan again")
    return devices[0]
