"""The pass that rewrites a stage for a session's `precision`, before the stage is placed.

`lowering.precision` says which nodes had best run narrow, and which others could. Devices differ in
the types that they have, so each step gets the first of these forms that a device accepts. Its
candidates are asked in the placer's order.

1. Its preferred nodes are narrow.
2. All its harmless nodes are narrow, for a device that has no float32.
3. It is unchanged, for a device that has only float32.

If no candidate accepts any of those, the step's sensitive nodes are narrowed too.

The pass then converts each value, once, for the users that need it in the other type. So there is
no cast between two narrow steps. A cast is placed apart from the steps around it, because a device
that has only one of the two types cannot run it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes
from tensorspan._engine.planner.lowering.precision import WIDE, Narrowable, mask_of
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.planner.placement.support import inlined, supported_nodes
from tensorspan.backend import primitives as p
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.device import Device
from tensorspan.backend.program import Attributes, Node, Value
from tensorspan.backend.tracing import Array, next_id, trace
from tensorspan.dtypes import NumpyDType, finfo


def narrowed(work: DeviceWork, policy: Policy) -> DeviceWork:
    """Return the stage with its heavy work in the type `policy.precision`, if that is set."""
    if policy.precision is None:
        return work
    return _Rewriter(work, _narrow_nodes(work, policy, policy.precision), policy.precision).result()


def _narrow_nodes(work: DeviceWork, policy: Policy, dtype: NumpyDType) -> set[int]:
    """Choose the form of each step, and return the ids of the results of all narrow nodes."""
    sets = Narrowable(work, dtype)
    forms = {"preferred": sets.preferred, "harmless": sets.harmless, "wide": set[int]()}
    safe_forms = [*forms]
    forms["possible"] = sets.possible
    steps = [x for x in work.by_step if any(n.output.id in sets.possible for n in x.nodes)]

    @functools.cache
    def accepted(device: Device, form: str) -> set[StepNodes]:
        retyped = {x: _in_form(x, forms[form], dtype) for x in steps}
        answers = supported_nodes([*retyped.values()], device)
        return {x for x in steps if not isinstance(answers[retyped[x]], str)}

    def form_of(step: StepNodes) -> str:
        candidates = [*policy.pinned(step.step)]
        if not candidates and not policy.listed:
            return "preferred"  # Cost will choose the device.
        if not candidates or policy.soft:
            candidates += [*policy.listed, *policy.fallbacks()]
        options = [(device, form) for device in candidates for form in safe_forms]
        options += [(device, "possible") for device in candidates]
        return next((form for device, form in options if step in accepted(device, form)), "wide")

    return {
        key for x in steps for key in forms[form_of(x)].intersection(n.output.id for n in x.nodes)
    }


def _in_form(work: StepNodes, narrow: Collection[int], dtype: NumpyDType) -> StepNodes:
    """Return a step as a device would see it with these `narrow` nodes, but without its casts."""

    def retyped(node: Node) -> Node:
        operands = [_narrow_value(x, dtype) for x in node.inputs]
        return _narrow_node(node, operands, _narrow_value(node.output, dtype))

    return StepNodes(work.step, [retyped(x) if x.output.id in narrow else x for x in work.nodes])


def _narrow_value(value: Value, dtype: NumpyDType) -> Value:
    """Return `value` with `dtype` in place of float32, under the same id."""
    if value.dtype != WIDE:
        return value
    with np.errstate(over="ignore"):
        data = None if value.known is None else value.known.astype(dtype).tobytes()
    return replace(value, dtype=dtype, data=data)


def _narrow_node(node: Node, operands: Sequence[Value], output: Value) -> Node:
    """Return `node` for narrow `operands` and `output`, with its attributes made to fit them."""
    attrs = dict(node.attrs)
    if "dtype" in attrs:
        attrs["dtype"] = output.dtype
        if operands and operands[0].dtype == output.dtype:
            return Node("copy", tuple(operands), output, Attributes())
    if PROGRAM_OPS[node.op].is_fill:
        with np.errstate(over="ignore"):
            attrs["value"] = np.array(attrs["value"], output.dtype).item()
    return Node(node.op, tuple(operands), output, Attributes(**attrs))


def _saturated(mask: Array, dtype: NumpyDType) -> Array:
    """Convert a mask so that finite elements stay finite. Otherwise a row of them would be NaN."""
    lowest = float(finfo(dtype).min)
    return p.select(p.equal(mask, -math.inf), mask, p.maximum(mask, lowest)).astype(dtype)


class _Rewriter:
    """Rewrites the steps of one stage in order, given the ids of the `narrow` nodes' results."""

    def __init__(self, work: DeviceWork, narrow: Collection[int], dtype: NumpyDType) -> None:
        self._work, self._narrow, self._dtype = work, narrow, dtype
        self._literals = dict(work.literals)
        self._names = dict(work.names)
        # Each node's result as it is now computed, by its original id.
        self._computed: dict[int, Value] = {}
        # Each value in the type that it is not computed in, by its id and whether it is a mask.
        self._converted: dict[tuple[int, bool], Value] = {}
        self._steps: list[StepNodes] = []

    def result(self) -> DeviceWork:
        """Return the rewritten stage. Its results have the same ids and dtypes as before."""
        rewritten = {work: self._add(work) for work in self._work.by_step}
        moved = {x: replace(x, serves=rewritten[x.serves]) for x in self._steps if x.serves}
        steps = [moved.get(x, x) for x in self._steps]
        return replace(self._work, by_step=steps, literals=self._literals, names=self._names)

    def _add(self, work: StepNodes) -> StepNodes:
        """Append the rewritten `work`, with the casts of its operands and of its results."""
        nodes: list[Node] = []
        own = {node.output.id for node in work.nodes}
        of_results: list[StepNodes] = []

        def convert(value: Value, casts: Sequence[Node]) -> None:
            if value.id in own:
                nodes.extend(casts)
            elif value.is_constant:
                self._steps.append(StepNodes(work.step, casts, serves=work.serves or work))
            else:
                self._steps.append(StepNodes(work.step, casts, converts=True))

        for node in work.nodes:
            output = node.output
            is_narrow = output.id in self._narrow
            operands = [
                self._operand(x, is_narrow, is_narrow and x is mask_of(node), convert)
                for x in node.inputs
            ]
            if not is_narrow:
                nodes.append(replace(node, inputs=tuple(operands)))
                continue
            made = _narrow_value(output, self._dtype)
            if made is not output and output.id in self._work.results:
                made = self._renumbered(made)
                of_results.append(StepNodes(work.step, [_cast(made, output)], converts=True))
            self._computed[output.id] = made
            nodes.append(_narrow_node(node, operands, made))
        rewritten = replace(work, nodes=nodes)
        self._steps += [rewritten, *of_results]
        return rewritten

    def _operand(
        self,
        value: Value,
        is_narrow: bool,
        is_mask: bool,
        convert: Callable[[Value, Sequence[Node]], None],
    ) -> Value:
        """Return `value` as a narrow node or a wide one needs it. New casts go to `convert`."""
        source = self._computed.get(value.id, value)
        wanted = _narrow_value(value, self._dtype) if is_narrow else value
        if source.dtype == wanted.dtype:
            return source
        if (value.id, is_mask) not in self._converted:
            made = self._converted[value.id, is_mask] = self._renumbered(wanted)
            if is_mask:
                made = self._converted[value.id, is_mask] = replace(made, data=None)
                definition = trace(lambda mask: _saturated(mask, self._dtype), source)
                convert(value, [*inlined(_cast(source, made), definition)])
            elif literal := self._literals.get(value.id):
                self._literals[made.id] = _narrow_node(literal, (), made)
            else:
                convert(value, [_cast(source, made)])
        return self._converted[value.id, is_mask]

    def _renumbered(self, value: Value) -> Value:
        """Return `value` under a new id, and with the same name in reports."""
        copy = value.with_id(next_id())
        if value.id in self._names:
            self._names[copy.id] = self._names[value.id]
        return copy


def _cast(source: Value, result: Value) -> Node:
    return Node("cast", (source,), result, Attributes(dtype=result.dtype))
