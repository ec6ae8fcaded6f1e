"""Printing values while a graph runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Gradient, Held, Host, HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor, TensorLike
from tensorspan._engine.ops.debug import display
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["Print", "print"]


class _Print(HostOp):
    """Its state counts its runs, for `first_n`."""

    signature = "input: T, data: *U -> T"
    has_state = True
    message: str = ""
    first_n: int = -1
    summarize: int = 3

    def initial_state(self) -> NDArray:
        return np.zeros((), np.int64)

    def infer(self, x: Spec, *data: Spec) -> Shape:
        return x.shape

    def drive(self, host: Host, x: Held, *rest: Held) -> Sequence[Held]:
        *data, state = rest
        runs = int(host.read(state))
        if self.first_n < 0 or runs < self.first_n:
            shown = (display.summary(host.read(value), self.summarize) for value in data)
            sys.stderr.write(f"{self.message}{''.join(shown)}\n")
        return x, host.hold(np.array(runs + 1, np.int64))

    def gradient(self, op: Operation, grad: Gradient) -> Gradient:
        return grad


_Print.__name__ = "Print"  # TensorFlow gives the op's name to the function too.
register(_Print)


@register
class StringFormat(HostOp):
    signature = "inputs: *T -> string"
    differentiable = False
    template: str = "%s"
    placeholder: str = "%s"
    summarize: int = 3

    def infer(self, *inputs: Spec) -> Shape:
        places = self.template.count(self.placeholder)
        require(places == len(inputs), f"the template has {places} places for {len(inputs)} inputs")
        return ()

    def run(self, *inputs: NDArray) -> NDArray:
        first, *rest = self.template.split(self.placeholder)
        pairs = zip(inputs, rest, strict=True)
        filled = "".join(display.both_ends(x, self.summarize) + text for x, text in pairs)
        return np.array((first + filled).encode(), object)


@register
class PrintV2(HostOp):
    signature = "input: string ->"
    differentiable = False
    output_stream: str = "stderr"
    end: str = "\n"

    def run(self, text: NDArray) -> Sequence[NDArray]:
        # A graph from a file must not write to files, so any other stream is stderr.
        stream = sys.stdout if self.output_stream == "stdout" else sys.stderr
        stream.write(display.both_ends(text, -1) + self.end)
        return ()


def Print(
    input_: Any,
    data: Sequence[Any],
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Pass `input_` on, and write `message` and `data` to stderr whenever it is computed.

    `summarize` limits the elements shown of each tensor, and `first_n` the number of times.
    """
    op = _Print(
        message=message or "",
        first_n=-1 if first_n is None else first_n,
        summarize=3 if summarize is None else summarize,
    )
    return op(input_, *data, name=name)


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Operation:
    """Return an operation that prints tensors and Python values to `sys.stderr` or `sys.stdout`."""
    to_stdout = output_stream in (sys.stdout, "stdout")
    require(
        to_stdout or output_stream in (None, sys.stderr, "stderr"),
        f"output_stream must be sys.stdout or sys.stderr, not {output_stream!r}",
    )
    tensors: list[TensorLike] = []
    place = "\N{OBJECT REPLACEMENT CHARACTER}"

    def text(item: Any) -> str:
        if isinstance(item, TensorLike):
            tensors.append(item)
            return place
        if isinstance(item, dict):
            return f"{{{', '.join(f'{key!r}: {text(value)}' for key, value in item.items())}}}"
        if isinstance(item, list | tuple):
            return ("[{}]" if isinstance(item, list) else "({})").format(", ".join(map(text, item)))
        return repr(item)

    template = sep.join(item if isinstance(item, str) else text(item) for item in inputs)
    with name_scope(name, "Print", tensors) as scope:
        line = StringFormat(template=template, placeholder=place, summarize=summarize)(*tensors)
        stream = "stdout" if to_stdout else "stderr"
        return PrintV2(output_stream=stream, end=end).apply(line, name=scope)
