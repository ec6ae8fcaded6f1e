"""The pass that collects the nodes that devices must compute for one stage.

Lowering makes arrays that nothing uses, and arrays whose values are already known. This pass walks
back from the values that the stage must produce, and sorts the arrays that it meets into constants,
literals and nodes to compute. It groups the nodes by the step that they come from, because devices
are chosen step by step.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensorspan._engine.planner.ir import Slot, Step
from tensorspan._engine.planner.lowering.specialise import Lowered
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.program import Attributes, Node, Value
from tensorspan.backend.sizes import holds_size, surely_at_most
from tensorspan.backend.spec import SHORT
from tensorspan.backend.tracing import Array, ancestors
from tensorspan.dtypes import NDArray

# A result of constants with at most this many bytes is worth keeping, even if it is larger than its
# operands.
_SMALL_CONSTANT_BYTES = 32768


@dataclass(frozen=True, eq=False)
class StepNodes:
    """The nodes that one step was lowered to. They are placed together, on one device."""

    step: Step
    nodes: Sequence[Node]
    serves: StepNodes | None = None
    """If these are only the step's checks, or only its constant work, the step's other nodes.

    Such a part can run elsewhere, so that a device need not refuse the step because of it.
    """
    converts: bool = False
    """Whether these nodes only cast an operand or a result of the step, for a session's precision.

    The host does that if no other device can, even if the step is pinned or fallback is off.
    """

    @property
    def is_main(self) -> bool:
        """Whether these nodes do the step's own work, so that reports show their device for it."""
        return not (self.serves or self.converts)

    @property
    def is_constant(self) -> bool:
        """Whether all of the nodes give constants."""
        return all(node.output.is_constant for node in self.nodes)


@dataclass(frozen=True)
class DeviceWork:
    """Everything that devices must compute in one stage. Each mapping's keys are ids of values."""

    by_step: Sequence[StepNodes]
    """The nodes to compute, in an order in which they can run."""
    literals: Mapping[int, Node]
    """The scalar constants. Each program that uses one gets its own copy of the node."""
    constants: Mapping[int, NDArray]
    """The values that are known already, and that the host provides."""
    size_values: Mapping[int, Array]
    """The values that the host works out from each run's sizes, such as a tensor's shape."""
    results: Mapping[int, Value]
    """The values that must exist when the devices are done."""
    statuses: Collection[int]
    """The ids of the statuses of the stage's checks."""
    names: Mapping[int, str]
    """The tensor name of each value that has one, for reports."""
    resident_keys: Mapping[int, Hashable]
    """For each constant and each variable, a key by which other stages know it too."""
    written_keys: Collection[Hashable]
    """The keys of the variables that are not constant."""
    constant_variables: Sequence[int]
    """The variables that nodes read as constants, since the run does not write them."""


def is_literal(node: Node) -> bool:
    """Return whether `node` is a constant of at most one element."""
    return PROGRAM_OPS[node.op].is_fill and not node.is_sized and node.output.size <= 1


def device_work(
    lowered: Lowered, targets: Iterable[Slot], variables: Mapping[Slot, bool]
) -> DeviceWork:
    """Collect the nodes behind the stage's exits, its host steps, its checks and `targets`.

    `variables` has the slot of each variable that the routine reads, and whether it is constant.
    """
    needed = lowered.results(targets)
    witnesses = [array for _, check, _ in lowered.checks for array in check.witnesses]
    statuses = [status for _, _, status in lowered.checks]
    from_host = {array.id: array for array in needed + witnesses if _is_from_host(array)}
    needed = [array for array in needed if array.id not in from_host]
    witnesses = [array for array in witnesses if array.id not in from_host]
    read = {lowered.arrays[slot].id: slot for slot in variables if slot in lowered.arrays}
    steady = {key for key, slot in read.items() if variables[slot]}

    values: dict[int, Value] = {}
    nodes: dict[int, list[Node]] = {}
    literals = {}
    arrays = ancestors(needed + witnesses + statuses)
    outcomes = _outcomes_of_variables(arrays, steady)
    for array in arrays:
        if array.op is None:
            if _is_from_host(array):
                from_host[array.id] = array
            is_steady = array.id in steady and not holds_size(array.shape)
            values[array.id] = _value(array, is_constant=array.is_known or is_steady)
            continue
        operands = tuple([values[x.id] for x in array.operands])
        is_constant = array.id not in outcomes and gives_constant(operands, array, array.attrs)
        values[array.id] = _value(array, is_constant=is_constant)
        node = Node(array.op, operands, values[array.id], array.attrs)
        if is_literal(node):
            literals[array.id] = node
        else:
            nodes.setdefault(lowered.step_number(array), []).append(node)

    for_checks = values.keys() - {x.id for x in ancestors(needed)} if statuses else set()
    constants = {key: array.value() for key, array in from_host.items() if array.is_known}
    operand_ids = {x.id for array in arrays for x in array.operands} if steady else set()
    return DeviceWork(
        [x for i in sorted(nodes) for x in _parts(lowered.steps[i], nodes[i], for_checks)],
        literals,
        constants,
        {key: array for key, array in from_host.items() if not array.is_known},
        {array.id: values[array.id] for array in needed + witnesses},
        {status.id for status in statuses},
        {array.id: slot.name for slot, array in reversed([*lowered.arrays.items()])},
        {key: id(x) for key, x in constants.items()} | {key: x.name for key, x in read.items()},
        {slot.name for slot, is_constant in variables.items() if not is_constant},
        [key for key in read if key in operand_ids and values[key].is_constant and key in steady],
    )


def gives_constant(operands: Sequence[Value], output: Value | Array, attrs: Attributes) -> bool:
    """Return whether a node's result can be computed once and kept.

    A result is not kept if it is large and has more bytes than its operands together, because that
    would waste memory. A broadcast is one example, and int8 weights cast to float32 are another.
    """
    if not all(x.is_constant for x in operands) or holds_size([output.shape, *attrs.values()]):
        return False
    nbytes = output.size * output.dtype.itemsize
    return nbytes <= max(sum(x.nbytes for x in operands), _SMALL_CONSTANT_BYTES)


def _outcomes_of_variables(arrays: Sequence[Array], variables: Collection[int]) -> set[int]:
    """Return the ids of the arrays that follow from `variables` and meet no input that varies.

    Those are what a run is for, as when a script times a product of two variables, so they are
    computed in every run. Only what prepares weights for other inputs counts as constant.
    """
    if not variables:
        return set()
    varying, derived, prepares = set[int](), set(variables), set[int]()
    for array in arrays:
        operands = {x.id for x in array.operands}
        is_input = array.op is None and not array.is_known and array.id not in derived
        if is_input or operands & varying:
            varying.add(array.id)
        elif operands & derived:
            derived.add(array.id)
    for array in reversed(arrays):
        if array.id in varying or array.id in prepares:
            prepares.update(x.id for x in array.operands)
    return derived - prepares


def _is_from_host(array: Array) -> bool:
    """Return whether the host can provide the array, so that no device need compute it."""
    is_planned = array.is_known or array.is_sized or array.recipe is not None
    return is_planned and (array.op is None or surely_at_most(array.size, 1))


def _value(array: Array, *, is_constant: bool) -> Value:
    is_small = is_constant and array.is_known and array.size <= SHORT
    data = array.value().tobytes() if is_small else None
    return Value(array.id, array.dtype, array.shape, is_constant, data)


def _parts(step: Step, nodes: Sequence[Node], for_checks: Collection[int]) -> Iterator[StepNodes]:
    """Yield a step's constant work, its main work and its checks, each if it has any."""
    if len(nodes) == 1:
        yield StepNodes(step, nodes)
        return
    constant = [node for node in nodes if node.output.is_constant]
    varying = [node for node in nodes if not node.output.is_constant]
    main = StepNodes(step, [node for node in varying if node.output.id not in for_checks])
    if not main.nodes or len(main.nodes) == len(nodes):
        yield StepNodes(step, nodes)
        return
    checks = [node for node in varying if node.output.id in for_checks]
    parts = [StepNodes(step, constant, main), main, StepNodes(step, checks, main)]
    yield from (part for part in parts if part.nodes)
