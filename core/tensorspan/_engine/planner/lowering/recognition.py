"""The pass that replaces the ops that spell out a composite, such as attention, by the composite.

A composite is worth having because it never stores a large value, such as the scores. So a match
counts only if nothing else needs any of the values inside it, if its steps have one pin, and if
every device that might run it has a kernel for it. The new nodes belong to the last of its steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from tensorspan._engine.planner.ir import Slot, Step
from tensorspan._engine.planner.lowering.simplify import substituted, with_operands
from tensorspan._engine.planner.lowering.specialise import Lowered
from tensorspan._engine.planner.lowering.spellings import Match, match_attention, match_packed
from tensorspan.backend.program import Node
from tensorspan.backend.tracing import Array, ancestors, next_id

HasKernels = Callable[[Step, Node], bool]


def with_composites(lowered: Lowered, targets: Iterable[Slot], has_kernels: HasKernels) -> Lowered:
    """Return a stage that computes the same `targets`, with composites where it spelled them."""
    results = lowered.results(targets)
    for _, check, status in lowered.checks:
        results += [status, *check.witnesses]
    matches = _usable_matches(lowered, results, has_kernels)
    if not matches:
        return lowered
    step_numbers, new = dict(lowered.rewritten), dict[Array, Array]()

    def replacement(array: Array, operands: tuple[Array, ...]) -> Array:
        first_new, match = next_id(), matches.get(array)
        if match is None:
            made = with_operands(array, operands)
        else:
            made = match.build(*(new[x] for x in match.operands))
        for part in ancestors([made], after=first_new):
            step_numbers[part.id] = lowered.step_number(array)
        new[array] = made
        return made

    return substituted(lowered, replacement, step_numbers)


def _usable_matches(
    lowered: Lowered, results: list[Array], has_kernels: HasKernels
) -> dict[Array, Match]:
    """Return the matches that count, each under the product that it ends in."""
    arrays = ancestors(results)
    found = {
        x: match
        for x in arrays
        if x.op == "matmul" and (match := match_attention(x) or match_packed(x))
    }
    if not found:
        return {}
    users: defaultdict[Array, set[Array | None]] = defaultdict(set, {x: {None} for x in results})
    for array in arrays:
        for operand in array.operands:
            users[operand].add(array)
    # The layers of a model ask the devices the same question.
    answers: dict[Hashable, bool] = {}

    def is_usable(product: Array, match: Match) -> bool:
        step, whole = lowered.steps[lowered.step_number(product)], {product, *match.inside}
        for array in match.inside:
            pin = lowered.steps[lowered.step_number(array)].device
            if pin != step.device or not users[array] <= whole:
                return False
        made = match.build(*match.operands)
        node = (made.operands[0] if made.op == "reshape" else made).as_node()
        question = step.device, node.op, node.attrs, repr([(x.dtype, x.shape) for x in node.inputs])
        if question not in answers:
            answers[question] = has_kernels(step, node)
        return answers[question]

    return {product: match for product, match in found.items() if is_usable(product, match)}
