"""Recurrent layers. The input is projected for all steps at once, and a loop does the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    integers,
    widened,
)
from tensorspan._engine.formats.onnx.ops.control import repeat
from tensorspan._engine.formats.onnx.ops.sizes import as_shape, as_tensor, reshaped, sizes_of
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.linalg.products import MatMul
from tensorspan._engine.ops.nn import activations
from tensorspan.errors import require

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each function, with the defaults of its parameters: first alpha, and then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (lambda x, alpha: math.select_v2(x < 0, activations.elu(x) * alpha, x), (1,)),
    "hardsigmoid": (lambda x, alpha, beta: math.clip_by_value(x * alpha + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: math.select_v2(x < 0, x * alpha, x), (0.01,)),
    "relu": (activations.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: math.tanh(x * beta) * alpha, (1, 1)),
    "sigmoid": (math.sigmoid, ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (math.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: math.select_v2(x > alpha, x, 0), (1,)),
}


def _activations(node: Node, usual: tuple[str, ...], directions: int) -> list[list[Activation]]:
    """Return each direction's functions. Only those that have an alpha or a beta use one up."""
    count = len(usual) * directions
    names = (node.get("activations") or usual * directions)[:count]
    require(len(names) == count, f"it needs {count} activations, but has {names}")
    parameters = [iter(node.get(name, ())) for name in ("activation_alpha", "activation_beta")]

    def bound(name: str) -> Activation:
        require(name.lower() in _ACTIVATIONS, f"there is no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = list(map(next, parameters, defaults))
        return lambda x: function(x, *values)

    functions = list(map(bound, names))
    return [functions[i : i + len(usual)] for i in range(0, count, len(usual))]


class _Cell:
    """The weights of one direction. A subclass says how they take the states one step further."""

    usual_activations: tuple[str, ...]
    states = 1

    def __init__(
        self,
        node: Node,
        functions: list[Activation],
        recurrence: Tensor,
        biases: list[Tensor],
        peepholes: Tensor | None,
    ) -> None:
        self.node, self.functions, self.recurrence = node, functions, recurrence
        self.biases = biases
        """The biases of the input and of the recurrence, or an empty list."""
        self.peepholes = None if peepholes is None else array.split(peepholes, 3)
        self.prepare()

    def prepare(self) -> None:
        """Do the work on the weights that need not be repeated at each step."""

    def project(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return the part of each gate's sum that does not depend on the states."""
        product = _times(rows, weights)
        return product + math.add_n(self.biases) if self.biases else product

    def activate(self, which: int, x: Tensor) -> Tensor:
        """Apply one of the activations to a gate's sum, which is clipped first."""
        limit = self.node.get("clip")
        return self.functions[which](x if limit is None else math.clip_by_value(x, -limit, limit))

    def step(self, projected: Tensor, *states: Tensor) -> list[Tensor]:
        """Return the next states, of which the first is the output."""
        raise NotImplementedError


def _times(rows: Tensor, weights: Tensor) -> Tensor:
    return MatMul(transpose_b=True)(rows, weights)


class _Simple(_Cell):
    usual_activations = ("Tanh",)

    def step(self, projected: Tensor, *states: Tensor) -> list[Tensor]:
        return [self.activate(0, projected + _times(states[0], self.recurrence))]


class _Gated(_Cell):
    usual_activations = ("Sigmoid", "Tanh")

    def prepare(self) -> None:
        self.resets_last = self.node.get("linear_before_reset")
        # If the reset gate comes last, it scales the recurrence's bias too.
        self.inner_bias = self.biases.pop() if self.resets_last and self.biases else None
        update, reset, self.for_candidate = array.split(self.recurrence, 3)
        self.for_gates = array.concat([update, reset], 0)

    def step(self, projected: Tensor, *states: Tensor) -> list[Tensor]:
        (hidden,), inputs = states, array.split(projected, 3, 1)
        if self.resets_last:
            sums = _times(hidden, self.recurrence)
            parts = array.split(sums if self.inner_bias is None else sums + self.inner_bias, 3, 1)
        else:
            parts = array.split(_times(hidden, self.for_gates), 2, 1)
        update, reset = (self.activate(0, inputs[i] + parts[i]) for i in (0, 1))
        kept = reset * parts[2] if self.resets_last else _times(reset * hidden, self.for_candidate)
        return [(1 - update) * self.activate(1, inputs[2] + kept) + update * hidden]


class _LongShortTerm(_Cell):
    usual_activations = ("Sigmoid", "Tanh", "Tanh")
    states = 2

    def step(self, projected: Tensor, *states: Tensor) -> list[Tensor]:
        hidden, cell = states
        *sums, candidate = array.split(projected + _times(hidden, self.recurrence), 4, 1)

        def gate(i: int, cell: Tensor) -> Tensor:
            """The gates are in the order input, output, forget."""
            return self.activate(
                0, sums[i] + self.peepholes[i] * cell if self.peepholes else sums[i]
            )

        admitted = gate(0, cell)
        kept = 1 - admitted if self.node["input_forget"] else gate(2, cell)
        cell = kept * cell + admitted * self.activate(1, candidate)
        return [gate(1, cell) * self.functions[2](cell), cell]


_CELLS: dict[str, type[_Cell]] = {"RNN": _Simple, "GRU": _Gated, "LSTM": _LongShortTerm}


def _run(
    cell: _Cell, projected: Tensor, first: list[Tensor], lengths: Tensor | None, backwards: bool
) -> list[Tensor]:
    """Return the last states, then the outputs. Beyond its length, a sequence's output is 0."""
    steps = sizes_of(projected, 3)[0]

    def step(turn: Tensor, *states: Tensor) -> list[Tensor]:
        time = steps - 1 - turn if backwards else turn
        later = cell.step(array.gather(projected, time), *states)
        if lengths is None:
            return [*later, later[0]]
        goes_on = time < lengths
        pairs = zip([*later, later[0]], [*states, 0], strict=True)
        return [math.select_v2(goes_on, new, old) for new, old in pairs]

    # A model that streams its input takes one step in each run, which needs no loop.
    if isinstance(steps, int) and steps == 1:
        *last, output = step(integers(0), *first)
        outputs = output[None]
    else:
        *last, outputs = repeat(as_tensor(steps), first, [x.spec.shape for x in first], step)
        outputs = reshaped(outputs, steps, *sizes_of(first[0], 2))
    if lengths is not None:  # onnxruntime gives zeros, not the first state, for an empty sequence.
        last = [math.select_v2(lengths > 0, state, 0) for state in last]
    return [*last, array.reverse(outputs, [0]) if backwards else outputs]


@builds(*_CELLS)
def _recurrent(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    first_hidden: Tensor | None = None,
    first_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> list[Tensor]:
    kind, batch_first = _CELLS[node.op_type], node.get("layout")
    directions = node.choose(
        "direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )

    def swapped(tensor: Tensor) -> Tensor:
        return array.transpose(tensor, [1, 0, 2]) if batch_first else tensor

    def by_direction(tensor: Tensor | None) -> list[Any]:
        return (
            [None] * len(directions)
            if tensor is None
            else array.unstack(widened(tensor), len(directions))
        )

    sequences = swapped(widened(x))
    steps, batch, depth = sizes_of(sequences, 3)
    _, width, units = sizes_of(recurrence, 3)
    rows, shape = reshaped(sequences, steps * batch, depth), as_shape([batch, units])
    if lengths is not None:
        lengths = reshaped(math.cast(lengths, dtypes.int64), batch, 1)
    firsts = [by_direction(s if s is None else swapped(s)) for s in (first_hidden, first_cell)]
    results = []
    for backwards, functions, w, r, b, p, *first in zip(
        directions,
        _activations(node, kind.usual_activations, len(directions)),
        *map(by_direction, (weights, recurrence, bias, peepholes)),
        *firsts[: kind.states],
        strict=True,
    ):
        cell = kind(node, functions, r, [] if b is None else list(array.split(b, 2)), p)
        projected = reshaped(cell.project(rows, w), steps, batch, width)
        states = [
            array.zeros(shape, rows.dtype) if s is None else array.reshape(s, shape) for s in first
        ]
        results.append(_run(cell, projected, states, lengths, backwards))
    *last, outputs = zip(*results, strict=True)
    y = array.stack(outputs, 1)
    y = array.transpose(y, [2, 0, 1, 3]) if batch_first else y
    return [math.cast(each, x.dtype) for each in (y, *(swapped(array.stack(s)) for s in last))]
