"""`cond`, `case` and `switch_case`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function, close_over, waited_for
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import control_dependencies, get_default_graph, name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, debug, math, reduce
from tensorspan._engine.ops.control import nests
from tensorspan._engine.ops.control.carried_values import (
    carried,
    parts,
    predicate,
    rebuilt,
    require_same_kind,
)
from tensorspan._engine.ops.control.functional import Case, If, RunsOnce
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.lists.element_ops import empty_list
from tensorspan._engine.ops.sources import constant, convert_to_tensor
from tensorspan.errors import InvalidTypeError, require

Branch = Callable[[], Any]


def cond(
    pred: Any,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Branch | None = None,
    fn2: Branch | None = None,
) -> Any:
    """Give the result of `true_fn()` if the scalar `pred` is true, and else that of `false_fn()`.

    Both functions are called once, now, to build their operations, and must return the same
    structure and dtypes. A run computes only the chosen branch.

    Example:
        >>> x = ts.placeholder(ts.int32, [])
        >>> y = ts.cond(x > 0, lambda: x * 2, lambda: -x)
        >>> int(ts.Session().run(y, {x: -3}))
        3
    """
    if isinstance(pred, bool) and not get_default_graph().eager:
        raise InvalidTypeError("pred must not be a Python bool; use Python's `if`")
    with name_scope(name, "cond", [pred]) as scope:
        branches = {"true_fn": true_fn or fn1, "false_fn": false_fn or fn2}
        return _one_of(If, predicate(pred), branches, strict, scope)


def case(
    pred_fn_pairs: Sequence[tuple[Any, Branch]] | Mapping[Any, Branch],
    default: Branch | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str | None = "case",
) -> Any:
    """Give the result of the function paired with the first true predicate, or of `default`.

    With `exclusive`, a run fails if more than one predicate is true.
    """
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs)
    if type(pred_fn_pairs) is dict and not exclusive:
        pairs.sort(key=lambda pair: getattr(pair[0], "name", ""))  # As TensorFlow orders them.
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InvalidTypeError("each entry of pred_fn_pairs must be a (predicate, function) pair")
    require(pairs or default, "case needs a branch")
    with name_scope(name, "case", [pred for pred, _ in pairs]) as scope:
        preds = [predicate(pred) for pred, _ in pairs]
        holds = math.cast(array.stack([*preds, True]), dtypes.int32)
        checks = []
        if exclusive:
            # As in TensorFlow, a last branch that serves as the default may overlap the others.
            rivals = holds[: len(preds) - (default is None)]
            problem = ["more than one predicate holds:", rivals]
            checks.append(debug.Assert(reduce.reduce_sum(rivals) <= 1, problem))
        if default is None:
            problem = ["no predicate holds, and there is no default"]
            checks.append(debug.Assert(reduce.reduce_sum(holds) > 1, problem))
        with control_dependencies(checks):
            index = reduce.argmax(holds, 0, output_type=dtypes.int32)
        functions = [function for _, function in pairs]
        return _one_of(Case, index, _numbered(functions, default), strict, scope)


def switch_case(
    branch_index: Any,
    branch_fns: Sequence[Branch | tuple[int, Branch]] | Mapping[int, Branch],
    default: Branch | None = None,
    name: str | None = "switch_case",
) -> Any:
    """Run the function at `branch_index` in `branch_fns`, and give its result.

    An index out of range chooses `default`, or the last function if there is no default.
    """
    entries = branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns
    pairs = [x if isinstance(x, tuple) else (i, x) for i, x in enumerate(entries)]
    pairs.sort(key=lambda pair: pair[0])
    keys = [key for key, _ in pairs]
    require(keys and keys == list(range(len(keys))), f"the branches must count from 0, not {keys}")
    with name_scope(name, "switch_case", [branch_index]) as scope:
        index = convert_to_tensor(branch_index, name="branch_index")
        if not index.dtype.is_integer:
            raise InvalidTypeError(f"branch_index must be an integer, not {index.dtype.name}")
        branches = _numbered([function for _, function in pairs], default)
        return _one_of(Case, math.cast(index, dtypes.int32), branches, True, scope)


def _numbered(functions: Sequence[Branch], default: Branch | None) -> dict[str, Branch | None]:
    numbered: dict[str, Branch | None] = {f"branch_{i}": x for i, x in enumerate(functions)}
    return numbered | ({} if default is None else {"default": default})


def _one_of(
    kind: type[RunsOnce],
    selector: Tensor,
    branches: Mapping[str, Any],
    strict: bool,
    scope: str,
) -> Any:
    for label, branch in branches.items():
        if not callable(branch):
            raise InvalidTypeError(f"{label} must be callable, but is {branch!r:.80}")
    if get_default_graph().eager:
        chosen = kind.choose(len(branches), np.asarray(selector.numpy()))
        return _unpacked([*branches.values()][chosen](), strict)

    # A branch may write the variable that chose it, and the gradient must choose alike.
    selector = identity(selector, "pred_id")
    bodies = [Function.inside(get_default_graph(), scope + label) for label in branches]
    nested = [_traced(*pair, strict) for pair in zip(bodies, branches.values(), strict=True)]
    for other in nested[1:]:
        nests.require_alike(nested[0], other, "the branches' results")

    columns = [list(column) for column in zip(*map(nests.flatten, nested), strict=True)]
    for column in columns:
        is_mixed = any(isinstance(x, Tensor) for x in column)
        for i, body in enumerate(bodies):
            if is_mixed and isinstance(column[i], IndexedSlices):
                with body.as_default():
                    column[i] = column[i]._as_tensor()
            require_same_kind(column[0], column[i], "the branches must return the same types, but")
            body.outputs += map(body._capture, parts(column[i]))

    operands = close_over(bodies)
    with control_dependencies(waited_for(bodies)):
        op = kind.of(bodies).apply(selector, *operands)
    for body in bodies:
        body.way_out = functools.cache(functools.partial(_brought_out, op, body))
    tensors = iter([identity(x, "Merge") for x in op.outputs])
    return nests.pack_like(nested[0], [rebuilt(column, tensors) for column in columns])


def _brought_out(op: Operation, body: Function, element: Tensor | Operation) -> Tensor:
    """TensorFlow 1 lets later ops use what a branch made, in runs that take the branch."""
    with body.as_default():
        (inside,) = parts(carried(element))
        taken = constant(True)
    value, is_taken = (add_result(op, body, x) for x in (inside, taken))
    assert isinstance(op.definition, RunsOnce)
    op.definition = op.definition.of(op.definition._bodies)
    with op.graph.as_default(), op.graph.control_dependencies(None):
        problem = f"'{element.name}' is needed, but is on a branch that was not taken"
        with control_dependencies([debug.Assert(is_taken, [problem])]):
            outside = identity(value)
    outside.set_shape(inside.shape)
    return outside


def add_result(op: Operation, body: Function, tensor: Tensor) -> Tensor:
    """A new output of `op`, for which the other bodies give zero. The caller renews the op."""
    for other in op.definition._bodies:
        with other.as_default():
            if other is body:
                other.outputs.append(tensor)
            elif tensor.dtype is dtypes.variant:
                other.outputs.append(empty_list(dtypes.float32))
            else:
                other.outputs.append(array.zeros([], tensor.dtype))
    return op._add_output(tensor.dtype, None)


def _traced(body: Function, branch: Branch, strict: bool) -> Any:
    with body.as_default():
        result = branch()
        require(result is not None, f"{body.name} must return a value")
        return nests.map_leaves(carried, _unpacked(result, strict))


def _unpacked(result: Any, strict: bool) -> Any:
    is_alone = not strict and isinstance(result, list | tuple) and len(result) == 1
    return result[0] if is_alone else result
