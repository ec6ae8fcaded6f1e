"""COND_IF and WHILE_LOOP: `cond` and `while_loop`, held to TOSA's rules on types and shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, control
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.errors import InvalidValueError, require

__all__ = ["cond_if", "while_loop"]


def cond_if(
    condition: Any,
    then_graph: Callable[..., Any],
    else_graph: Callable[..., Any],
    input_list: Sequence[Any] = (),
    name: str | None = None,
) -> list[Tensor]:
    """Give `then_graph(*input_list)` if `condition` is true, and else `else_graph(*input_list)`.

    `condition` must have exactly one element.
    """
    with name_scope(name, "COND_IF", [condition, *input_list]) as scope:
        label, inputs = f"'{scope[:-1]}' (COND_IF)", _tensors(list(input_list))
        first: list[Tensor] = []

        def branch(graph: Callable[..., Any]) -> list[Tensor]:
            results = _tensors(graph(*inputs))
            require(results, f"{label}: a branch must give at least one tensor")
            _check_alike(results, first or results, f"{label}: both branches must give the same")
            first[:] = results
            return results

        chosen = _truth(_tensors(condition), label)
        return _tensors(
            control.cond(chosen, lambda: branch(then_graph), lambda: branch(else_graph))
        )


def while_loop(
    input_list: Sequence[Any],
    cond_graph: Callable[..., Any],
    body_graph: Callable[..., Any],
    name: str | None = None,
) -> list[Tensor]:
    """Repeat `tensors = body_graph(*tensors)` while `cond_graph(*tensors)` is true.

    The tensors start as `input_list`, and their last values are returned.
    """
    with name_scope(name, "WHILE_LOOP", input_list) as scope:
        label, inputs = f"'{scope[:-1]}' (WHILE_LOOP)", _tensors(list(input_list))
        require(inputs, f"{label}: it must have at least one input")

        def goes_on(*values: Tensor) -> Tensor:
            return _truth(_tensors(cond_graph(*values)), label)

        def step(*values: Tensor) -> list[Tensor]:
            results = _tensors(body_graph(*values))
            _check_alike(results, inputs, f"{label}: the body must give what the loop takes")
            return results

        return _tensors(control.while_loop(goes_on, step, inputs))


def _tensors(values: Any) -> list[Tensor]:
    return list(map(convert_to_tensor, values if isinstance(values, list | tuple) else [values]))


def _truth(tensors: Sequence[Tensor], label: str) -> Tensor:
    """A condition, which may have any rank, as a scalar."""
    require(
        [x.dtype.is_bool for x in tensors] == [True]
        and all(size in (1, None) for size in tensors[0].spec.shape or ()),
        f"{label}: the condition must be one bool element, but is {_described(tensors)}",
    )
    return array.reshape(tensors[0], [])


def _check_alike(found: Sequence[Tensor], wanted: Sequence[Tensor], rule: str) -> None:
    if len(found) != len(wanted) or not all(
        x.dtype is y.dtype and shapes.compatible(x.spec.shape, y.spec.shape)
        for x, y in zip(found, wanted, strict=True)
    ):
        raise InvalidValueError(f"{rule}, but {_described(found)} is not {_described(wanted)}")


def _described(tensors: Sequence[Tensor]) -> str:
    return f"({', '.join(x.dtype.name + shapes.show(x.spec.shape) for x in tensors)})"
