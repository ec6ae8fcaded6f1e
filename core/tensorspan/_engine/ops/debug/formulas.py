"""A tensor's formula, as text."""

from __future__ import annotations

import re
from collections import deque
from typing import Any

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.upward import upward
from tensorspan._engine.ops.sources import Const, convert_to_tensor

__all__ = ["to_math"]

# Python's operators, from the loosest to the tightest.
_LEVELS = [
    {"Equal": "==", "NotEqual": "!=", "Less": "<", "LessEqual": "<=", "Greater": ">"}
    | {"GreaterEqual": ">="},
    {"LogicalOr": "|"},
    {"LogicalAnd": "&"},
    {"Add": "+", "AddV2": "+", "BiasAdd": "+", "Sub": "-"},
    {"Mul": "*", "RealDiv": "/", "Div": "/", "FloorDiv": "//", "FloorMod": "%"},
    {"Neg": "-", "LogicalNot": "~"},
    {"Pow": "**"},
]
_OPERATORS = {
    name: (symbol, level) for level, row in enumerate(_LEVELS) for name, symbol in row.items()
}
_COMPARISON, _SIGN, _POWER, _ATOM = 0, 5, 6, 7
_LONGEST_LITERAL = 6
_MOST_OPERANDS = 8


def to_math(tensor: Any, max_ops: int = 24) -> str:
    """Return the formula that computes `tensor`, such as `tanh(mat_mul(x, w) + b)`.

    The `max_ops` nearest operations are written out, and the tensors beyond them are named.
    """
    root = _Term(convert_to_tensor(tensor))
    waiting = deque([root])
    while waiting and max_ops > 0:
        term = waiting.popleft()
        if term.tensor.op.inputs:
            max_ops -= 1
            term.operands = [_Term(x) for x in term.tensor.op.inputs[:_MOST_OPERANDS]]
            waiting += term.operands
    return root.text()


class _Term:
    def __init__(self, tensor: Tensor) -> None:
        operation = tensor.op
        is_read = operation.type == "ReadVariableOp" or operation.definition._forwards_variable
        if is_read and operation.inputs[0].op.definition._is_variable:
            tensor = operation.inputs[0]
        self.tensor = tensor
        self.operands: list[_Term] = []

    def text(self, loosest: int = 0) -> str:
        """In parentheses, if it binds less tightly than the level `loosest`."""
        text, level = self._text_and_level()
        return f"({text})" if level < loosest else text

    def _text_and_level(self) -> tuple[str, int]:
        operation = self.tensor.op
        if not self.operands:
            text = _literal(operation) or self.tensor.name.removesuffix(":0")
            return text, _SIGN if text.startswith("-") else _ATOM
        if operation.type not in _OPERATORS:
            return self._call(), _ATOM
        symbol, level = _OPERATORS[operation.type]
        if level == _SIGN:
            return symbol + self.operands[0].text(level + 1), level
        left, right = self.operands
        groups_left = level not in (_COMPARISON, _POWER)
        return f"{left.text(level + (not groups_left))} {symbol} {right.text(level + 1)}", level

    def _call(self) -> str:
        operation = self.tensor.op
        function = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"V\d$", "", operation.type)).lower()
        arguments = [term.text() for term in self.operands]
        arguments += ["..."] * (len(operation.inputs) > len(arguments))
        definition = operation.definition
        for key, value in definition.attrs.items():
            if value is True and getattr(type(definition), key, None) is False:
                arguments.append(f"{key}=True")
        which = f"[{self.tensor.value_index}]" * (len(operation.outputs) > 1)
        return f"{function}({', '.join(arguments)}){which}"


def _literal(operation: Operation) -> str | None:
    if not isinstance(operation.definition, Const):
        return None
    value = operation.definition.value
    if value.size > _LONGEST_LITERAL or value.ndim > 1:
        return None
    elements = ", ".join(map(str, value.flat))
    return f"[{elements}]" if value.ndim else elements


upward.to_math = to_math
