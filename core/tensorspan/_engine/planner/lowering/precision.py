"""Deciding which nodes of a float32 stage can run in a 16-bit type, which is called *narrow*.

Contractions gain the most from a narrow type, and lose little, since they still add in float32. So
they run narrow. An op that tolerates 16 bits also does if it lies between two of them, so that the
activations of a network are never stored as float32. Everything else stays float32: its cost is
small, and a square, an exponential or a long sum would overflow.

This module only decides. `placement.narrowing` fits the decision to the devices, and applies it.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.planner.ir import Step
from tensorspan._engine.planner.lowering.device_work import DeviceWork
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.program import Node, Value
from tensorspan.backend.sizes import holds_size
from tensorspan.dtypes import DType, NDArray, NumpyDType, finfo
from tensorspan.errors import require

WIDE = np.dtype(np.float32)


def narrow_type(precision: str | DType | None) -> NumpyDType | None:
    """Return the 16-bit type that a session's `precision` names, or None if it asks for none."""
    name = precision.name if isinstance(precision, DType) else precision
    require(
        name in (None, "float32", "float16", "bfloat16"),
        f"precision must be 'float16', 'bfloat16' or 'float32', not {precision!r:.60}",
    )
    return None if name in (None, "float32") else dtypes.as_dtype(name).numpy


class Narrowable:
    """Three sets of a stage's nodes, each within the next. A node is given by its result's id."""

    def __init__(self, work: DeviceWork, dtype: NumpyDType) -> None:
        self.preferred: set[int] = set()
        """The nodes that run narrow on a device that has both types."""
        self.harmless: set[int] = set()
        """The nodes that may run narrow, so that a device without float32 can take them."""
        self.possible: set[int] = set()
        """The nodes that run narrow if no device can run them otherwise."""

        self._dtype = dtype
        # The values that the narrow type may not hold: constants outside its range, results of
        # sensitive ops, and whatever tolerant ops make of those.
        self._fragile = {key for key, x in _known_values(work) if not fits(x, dtype)}
        # The values that the graph has converted to float32 from a smaller type, as it does to
        # multiply integers exactly. A whole number among the literals can be a part of one.
        self._widened = {
            key for key, node in work.literals.items() if _is_whole(node.attrs["value"])
        }
        steps = [x for x in work.by_step if not x.serves and _may_narrow(x.step)]
        eligible = {node.output.id for x in steps for node in x.nodes}
        nodes = [node for x in work.by_step for node in x.nodes]
        for node in nodes:
            self._add(node, node.output.id in eligible)
        self._keep_those_before_contractions(nodes)

    def _add(self, node: Node, is_eligible: bool) -> None:
        """Enter `node` in its sets, given those of the nodes before it."""
        op, key = PROGRAM_OPS[node.op], node.output.id
        operands = [x for x in node.inputs if x.dtype == WIDE]
        if not operands and node.output.dtype != WIDE:
            return
        is_eligible = is_eligible and op.takes(self._dtype)
        is_widened = all(x.id in self._widened for x in operands)
        if op.family == "contraction":
            data = [x for x in operands if x is not mask_of(node)]
            if is_widened or any(x.is_constant and x.id in self._fragile for x in data):
                self._fragile.add(key)
            elif is_eligible:
                self.preferred.add(key)
                self.harmless.add(key)
        elif not _is_tolerant(node):
            if not node.output.is_constant:
                self._fragile.add(key)
            if not operands and all(x.dtype != np.float64 for x in node.inputs):
                self._widened.add(key)
        else:
            if operands and is_widened:
                self._widened.add(key)
            if not self._fragile.isdisjoint([key, *(x.id for x in operands)]):
                self._fragile.add(key)
            elif is_eligible and not node.output.is_constant:
                self.harmless.add(key)
                varying = [x.id for x in operands if not x.is_constant]
                if varying and self.preferred.issuperset(varying):
                    self.preferred.add(key)
        if is_eligible:
            self.possible.add(key)

    def _keep_those_before_contractions(self, nodes: list[Node]) -> None:
        """Stop preferring the nodes that lead to no narrow contraction.

        They would save little memory, and they include the arithmetic of optimisers, in which a
        gradient times a learning rate would round to zero.
        """
        used_narrow: set[int] = set()
        for node in reversed(nodes):
            key = node.output.id
            if key not in used_narrow and PROGRAM_OPS[node.op].family != "contraction":
                self.preferred.discard(key)
            if key in self.preferred:
                used_narrow.update(x.id for x in node.inputs)


def mask_of(node: Node) -> Value | None:
    """Return the operand of `node` that is a mask of scores, if it has one."""
    position = PROGRAM_OPS[node.op].mask_position
    return node.inputs[position] if position and position < len(node.inputs) else None


def _may_narrow(step: Step) -> bool:
    """Return whether a step may run narrow.

    An update of a variable may not. Nor may a step that uses float32 only inside itself, since it
    has chosen that type for its accuracy.
    """
    is_float32 = any(slot.dtype is dtypes.float32 for slot in step.inputs + step.outputs)
    return is_float32 and not step.op.updates


def _is_tolerant(node: Node) -> bool:
    """Return whether a narrow type costs `node` no more than the rounding of its values."""
    op = PROGRAM_OPS[node.op]
    if op.is_fill:
        return not holds_size(node.attrs["value"])
    if op.tolerates_16_bits == "by a constant":
        return node.inputs[-1].is_constant
    if op.tolerates_16_bits == "unless a square":
        return node.inputs[0].id != node.inputs[1].id
    return op.tolerates_16_bits == "yes" or op.family == "movement"


def _known_values(work: DeviceWork) -> Iterator[tuple[int, NDArray]]:
    """Yield the id and the elements of each float32 constant whose value is known."""
    yield from ((key, x) for key, x in work.constants.items() if x.dtype == WIDE)
    for node in [*work.literals.values(), *(node for x in work.by_step for node in x.nodes)]:
        if PROGRAM_OPS[node.op].is_fill and node.output.dtype == WIDE and _is_tolerant(node):
            yield node.output.id, np.array(node.attrs["value"], WIDE)


def fits(values: NDArray, dtype: NumpyDType) -> bool:
    """Return whether the largest finite magnitude among `values` is 0 or normal in `dtype`."""
    limits, magnitudes = finfo(dtype), np.abs(values)
    largest = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
    return largest == 0 or float(limits.smallest_normal) <= largest <= float(limits.max)


def _is_whole(value: float) -> bool:
    return float(value).is_integer()
