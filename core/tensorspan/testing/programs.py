"""Combines, decomposes and runs the suite's programs."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tensorspan.backend import Device, Node, Program, Value, decompose
from tensorspan.backend.device import offer
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.program import renumbered
from tensorspan.backend.spec import SHORT
from tensorspan.dtypes import NDArray
from tensorspan.errors import UnavailableError


def _copied(
    program: Program, inputs: Sequence[Value], ids: Iterator[int]
) -> tuple[list[Node], list[Value]]:
    """Return copies of the nodes and outputs of `program` that read `inputs` and have new `ids`."""
    new = {old.id: value for old, value in zip(program.inputs, inputs, strict=True)}
    nodes = []
    for node in program.nodes:
        operands = tuple(new[x.id] for x in node.inputs)
        new[node.output.id] = output = _result(node, operands, next(ids))
        nodes.append(Node(node.op, operands, output, node.attrs))
    return nodes, [new[value.id] for value in program.outputs]


def _result(node: Node, operands: Sequence[Value], id: int) -> Value:
    """Return the node's result for these operands, marked as constant where a session would."""
    dtype, shape = node.output.dtype, node.output.shape
    is_constant = all(x.is_constant for x in operands) and not node.is_sized
    is_known = is_constant and node.op == "full" and node.output.size == 1
    data = np.array(node.attrs["value"], dtype).tobytes() if is_known else None
    return Value(id, dtype, shape, is_constant, data)


def _assembled(inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> Program:
    """Return the program of these parts, with its constant inputs listed."""
    constant = frozenset(i for i, value in enumerate(inputs) if value.is_constant)
    return dataclasses.replace(renumbered(inputs, nodes, outputs), constant=constant)


def with_constants(program: Program, constants: Mapping[int, NDArray | None]) -> Program:
    """Return `program` with the inputs at some positions constant.

    An input becomes known if it is small and `constants` has its array.
    """
    inputs = list(program.inputs)
    for position, array in constants.items():
        data = array.tobytes() if array is not None and array.size <= SHORT else None
        inputs[position] = dataclasses.replace(inputs[position], is_constant=True, data=data)
    return _assembled(inputs, *_copied(program, inputs, itertools.count(len(inputs))))


def side_by_side(programs: Iterable[Program]) -> Program:
    """Join `programs` into one that has all their inputs, nodes and outputs."""
    ids = itertools.count()
    inputs: list[Value] = []
    nodes: list[Node] = []
    outputs: list[Value] = []
    for program in programs:
        own_inputs = [x.with_id(next(ids)) for x in program.inputs]
        own_nodes, own_outputs = _copied(program, own_inputs, ids)
        inputs += own_inputs
        nodes += own_nodes
        outputs += own_outputs
    return _assembled(inputs, nodes, outputs)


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
    return _assembled(program.inputs, nodes, program.outputs)


def as_taken_by(device: Device, program: Program) -> Program:
    """Return `program` as a session would give it to `device`, with refused composites expanded."""
    marked = with_constants(program, {})
    return expanded(marked, lambda node: offer(device, [node])[0] is True)


def refusal(device: Device, program: Program) -> str | None:
    """Return the reason why `device` refuses a node of `program`, or None if it takes them all."""
    return refusals(device, [program])[0]


def refusals(device: Device, programs: Sequence[Program]) -> list[str | None]:
    """Return the `refusal` of each program. The device, maybe remote, is asked only once."""
    answers = iter(offer(device, [node for program in programs for node in program.nodes]))
    each = [list(itertools.islice(answers, len(program.nodes))) for program in programs]
    return [next((str(answer) for answer in own if answer is not True), None) for own in each]


def objection(device: Device, program: Program) -> str | None:
    """Return the reason why `device` declines a program whose nodes it supports, or None."""
    return next(map(str, device.review(program).values()), None)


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
