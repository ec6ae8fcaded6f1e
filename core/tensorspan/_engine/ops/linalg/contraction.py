"""Contractions in Einstein's notation."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.linalg.diagonals import diagonal_of
from tensorspan._engine.ops.linalg.products import multiply_matrices
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["einsum"]

# An axis is labelled by a letter or, within an ellipsis, by its place counted from the end.
Label: TypeAlias = str | int

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def _terms(equation: str, operands: int) -> tuple[list[str], str]:
    """The input terms and the output term, in which "." stands for an ellipsis."""
    left, arrow, output = "".join(equation.split()).partition("->")
    inputs = left.split(",")
    require(all(map(_TERM.fullmatch, [*inputs, output])), f"cannot read the equation {equation!r}")
    require(
        len(inputs) == operands,
        f"{equation!r} takes {len(inputs)} operands, but was given {operands}",
    )
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        output = "..." * ("..." in left) + "".join(once)
    unknown = "".join(sorted(set(output) - set(left) - {"."}))
    require(not unknown, f"the output of {equation!r} has labels that no input has: {unknown}")
    return [term.replace("...", ".") for term in inputs], output.replace("...", ".")


def _labels(term: str, rank: int) -> list[Label]:
    front, ellipsis, back = term.partition(".")
    spare = rank - len(front) - len(back)
    require(
        spare >= 0 if ellipsis else spare == 0,
        f"'{term.replace('.', '...')}' does not fit an operand of rank {rank}",
    )
    return [*front, *range(-spare, 0), *back]


def _contract(
    terms: Sequence[str], output: str, *operands: Tensor, name: str | None = None
) -> Tensor:
    equation = f"{','.join(terms)}->{output}".replace(".", "...")
    return Einsum(equation=equation)(*operands, name=name)


@register
class Einsum(Op):
    """One or two operands. A label that is repeated in a term stands for a diagonal."""

    signature = "inputs: N * T=number -> T"
    equation: str

    def labelled(self, operands: Sequence[Spec]) -> tuple[list[list[Label]], list[Label]]:
        require(len(operands) <= 2, "it takes one or two operands")
        terms, output = _terms(self.equation, len(operands))
        inputs = [
            _labels(term, len(term) if x.shape is None and "." not in term else x.rank)
            for term, x in zip(terms, operands, strict=True)
        ]
        spare = max(sum(isinstance(label, int) for label in labels) for labels in inputs)
        require("." in output or not spare, f"the output of {self.equation!r} needs an ellipsis")
        return inputs, _labels(output, len(output.replace(".", "")) + spare)

    def infer(self, *operands: Spec) -> Shape:
        inputs, output = self.labelled(operands)
        sizes: dict[Label, Dim] = {}
        for labels, x in zip(inputs, operands, strict=True):
            for label, size in zip(labels, x.with_rank(len(labels), "an operand"), strict=True):
                if isinstance(label, int):
                    (sizes[label],) = shapes.broadcast((sizes.get(label, 1),), (size,))
                else:
                    sizes[label] = shapes.merge_dims(
                        sizes.get(label), size, f"the sizes of '{label}'"
                    )
        return tuple(sizes[label] for label in output)

    def lower(self, *operands: Array) -> Array:
        inputs, output = self.labelled(operands)
        dtype = operands[0].dtype
        if len(inputs) == 2 and (set(inputs[0]) ^ set(inputs[1])) - set(output):
            # One operand is summed before the product, and float16 might not hold that sum.
            operands = tuple(map(widened, operands))
        first, *rest = (
            _Term(x, labels).diagonal() for x, labels in zip(operands, inputs, strict=True)
        )
        if rest:
            second = rest[0].summed_to(first.labels + output)
            first = first.summed_to(second.labels + output).times(second, output)
        return first.summed_to(output).spread(output).astype(dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        terms, output = _terms(self.equation, len(op.inputs))
        if not any("." in term for term in terms):
            output = output.replace(".", "")
        pairs = list(zip(terms, op.inputs, strict=True))
        return [
            _operand_gradient(term, x, [(output, grad), *pairs[:i], *pairs[i + 1 :]])
            for i, (term, x) in enumerate(pairs)
        ]


def _operand_gradient(term: str, x: Tensor, factors: Sequence[tuple[str, Tensor]]) -> Tensor:
    """`factors` holds the gradient of the output and any other operand, each with its term."""
    terms, tensors = zip(*factors, strict=True)
    may_broadcast = "." in "".join(terms[1:])
    # Broadcasting is undone from the front, so that is where the ellipsis must be.
    ordered = "." + term.replace(".", "") if may_broadcast else term
    like = x if ordered == term or "." not in term else _contract([term], ordered, x)
    reached = "".join(label for label in dict.fromkeys(ordered) if label in "".join(terms))
    grad = _contract(terms, reached, *tensors)
    if reached != ordered:
        ones_term = ordered if "." in term else term
        grad = _contract([reached, ones_term], ordered, grad, array.ones_like(like))
    if may_broadcast:
        grad = math.unbroadcast(grad, like)
    return grad if like is x else _contract([ordered], term, grad)


class _Term(NamedTuple):
    """An array with a label for each axis."""

    array: Array
    labels: list[Label]

    def sizes(self, labels: Iterable[Label]) -> list[int]:
        return [self.array.shape[self.labels.index(x)] if x in self.labels else 1 for x in labels]

    def arranged(self, labels: Sequence[Label]) -> Array:
        """With its axes in this order. A label that it lacks becomes an axis of size 1."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return self.array.transpose(order).reshape(self.sizes(labels))

    def diagonal(self) -> _Term:
        """With one axis for each label."""
        x, labels = self
        while repeated := [label for label in labels if labels.count(label) > 1]:
            pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
            others = [axis for axis in range(x.rank) if axis not in pair]
            x = diagonal_of(x.transpose(others + pair))
            labels = [labels[axis] for axis in others] + repeated[:1]
        return _Term(x, labels)

    def summed_to(self, wanted: Sequence[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return _Term(p.reduce_sum(self.array, axes), [x for x in self.labels if x in wanted])

    def times(self, other: _Term, output: Sequence[Label]) -> _Term:
        shared = [label for label in self.labels if label in other.labels]
        inner = [label for label in shared if label not in output]
        batch = [label for label in shared if label in output]
        rows = [label for label in self.labels if label not in shared]
        columns = [label for label in other.labels if label not in shared]
        labels = batch + rows + columns
        if not inner:
            return _Term(self.arranged(labels) * other.arranged(labels), labels)
        product = multiply_matrices(
            self.matrices(batch, rows, inner), other.matrices(batch, inner, columns)
        )
        shape = [*product.shape[:-2], *self.sizes(rows), *other.sizes(columns)]
        return _Term(product.reshape(shape), labels)

    def matrices(self, batch: list[Label], rows: list[Label], columns: list[Label]) -> Array:
        shape = [*self.sizes(batch), prod(self.sizes(rows)), prod(self.sizes(columns))]
        return self.arranged(batch + rows + columns).reshape(shape)

    def spread(self, output: list[Label]) -> Array:
        """With the axes `output`, and zeros off the diagonal of a label that is repeated there."""
        shape, firsts = self.sizes(output), [output.index(label) for label in output]
        x = self.arranged(list(dict.fromkeys(output)))
        x = x.reshape(size if firsts[axis] == axis else 1 for axis, size in enumerate(shape))

        def counter(axis: int) -> Array:
            return p.iota(shape[axis]).reshape([shape[axis]] + [1] * (len(shape) - axis - 1))

        for axis, first in enumerate(firsts):
            if axis != first:
                x = p.select(p.equal(counter(axis), counter(first)), x, 0)
        return x


def einsum(equation: str, *inputs: Any, name: str | None = None, optimize: Any = None) -> Tensor:
    """Multiply and sum tensors as an equation in Einstein's notation says, such as "ij,jk->ik".

    Any number of operands may be given. They are contracted from left to right.
    """
    terms, output = _terms(equation, len(inputs))
    with name_scope(name, "einsum", inputs):
        term, result = terms[0], inputs[0]
        for i in range(1, len(inputs) - 1):
            needed = "".join(terms[i + 1 :]) + output + "."
            kept = "".join(label for label in dict.fromkeys(term + terms[i]) if label in needed)
            term, result = kept, _contract([term, terms[i]], kept, result, inputs[i])
        if len(inputs) == 1:
            return _contract(terms, output, result)
        return _contract([term, terms[-1]], output, result, inputs[-1])
