"""Turns a program into one Python function, so that a call spends no time on bookkeeping.

The source holds only numbered names: `v3` is a value and `k3` the kernel that computes it. The
symbols of a sized program, `s0` and so on, are parameters, and its sizes are written as formulas.
"""

from __future__ import annotations

import contextvars
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Executable, KernelTime, Node, Program, Value
from tensorspan.backend.sizes import holds_size
from tensorspan_numpy import strips
from tensorspan_numpy.kernels import BUILDERS, NDArray
from tensorspan_numpy.kernels.table import Kernel, builds
from tensorspan_numpy.storage import Storage

# On numpy's scalars an operator takes a tenth of the time of the ufunc that it stands for.
_SCALAR_OPERATORS: dict[object, str] = {
    np.negative: "-{}",
    np.absolute: "abs({})",
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
    np.bitwise_and: "{} & {}",
    np.bitwise_or: "{} | {}",
}
_WORTH_FREEING = 4096  # bytes
# In this context numpy warns of no overflow or NaN. Entering a copy is quicker than `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class CompiledProgram(Executable):
    def __init__(self, program: Program) -> None:
        self._given, self._program = program, strips.with_strips(program)
        self._run = _Writer(self._program).function()
        self.launches = sum(BUILDERS[node.op].result == "new" for node in self._program.nodes)

    def __call__(self, *inputs: NDArray) -> Sequence[NDArray]:
        return _QUIET.copy().run(self._run, *inputs)

    @functools.cached_property
    def _run_timed(self) -> Callable[..., Sequence[NDArray]]:
        return _Writer(self._program, timed=True).function()

    def profile(self, *inputs: NDArray) -> tuple[Sequence[NDArray], Sequence[KernelTime]]:
        run, marks = self._run_timed, [time.perf_counter()]
        outputs = _QUIET.copy().run(run, *inputs, lambda: marks.append(time.perf_counter()))
        positions = {node.output: i for i, node in enumerate(self._given.nodes)}

        def computed(node: Node) -> tuple[int, ...]:
            parts = node.attrs["program"].nodes if node.op == strips.STRIPS else [node]
            return tuple(positions[part.output] for part in parts)

        return outputs, [
            KernelTime(node.op, marks[i] - marks[0], marks[i + 1] - marks[i], computed(node))
            for i, node in enumerate(self._program.nodes)
            if BUILDERS[node.op].result == "new"
        ]


@builds(strips.STRIPS, overwrites=2)
def _strips(node: Node) -> Kernel:
    return strips.build(node, _Writer(node.attrs["program"]).function())


def _rows_at(table: NDArray, indices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The table, and the positions and contents of the rows that a scatter may change."""
    at = np.minimum(np.maximum(indices, 0), len(table) - 1)
    return table, at, table[at]


def _name(value: Value) -> str:
    return f"v{value.id}"


class _Writer:
    """With `timed`, the function takes one more argument, which it calls after each node."""

    def __init__(self, program: Program, timed: bool = False) -> None:
        self._program, self._timed = program, timed
        self._storage = Storage(program)
        self._globals: dict[str, Any] = {"array": np.array, "asarray": np.asarray}
        self._globals |= {"rows_at": _rows_at, "np": np}
        self._lines: list[str] = []

    def function(self) -> Callable[..., Sequence[NDArray]]:
        program = self._program
        for position, value in enumerate(program.inputs):
            self._receive(value, position in program.donated)
        for position, node in enumerate(program.nodes):
            self._compute(node, position)
            self._free(node, position)
            self._lines += ["mark()"] * self._timed
        self._lines.append(f"return [{', '.join(map(self._result, program.outputs))}]")

        if len(program.donated) > 1:
            # If a later update fails, the earlier ones must be taken back.
            body = [f"    {line}" for line in self._lines]
            self._lines = ["saved = []", "try:", *body, "except MemoryError:"]
            self._lines += ["    for x, at, rows in saved: x[at] = rows", "    raise"]
        parameters = [
            *map(_name, program.inputs),
            *map(repr, program.sizes),
            *["mark"] * self._timed,
        ]
        source = "\n    ".join([f"def run({', '.join(parameters)}):", *self._lines])
        exec(compile(source, "<numpy program>", "exec"), self._globals)
        run: Callable[..., Sequence[NDArray]] = self._globals.pop("run")
        return run

    def _receive(self, value: Value, donated: bool) -> None:
        name = _name(value)
        if not value.shape:
            self._lines.append(f"{name} = {name}[()]")
        elif donated:
            self._lines.append(f"if not {name}.flags.writeable: {name} = {name}.copy()")

    def _compute(self, node: Node, position: int) -> None:
        builder, name = BUILDERS[node.op], _name(node.output)
        kernel, arguments = builder.build(node), [_name(value) for value in node.inputs]
        arguments += [f"{key}={item!r}" for key, item in node.attrs.items() if holds_size(item)]
        if builder.result == "constant" and not arguments:
            self._globals[name] = kernel()
        elif not node.output.shape and kernel in _SCALAR_OPERATORS:
            self._lines.append(f"{name} = {_SCALAR_OPERATORS[kernel].format(*arguments)}")
        else:
            # A scalar cannot be written to.
            candidates = node.inputs[: builder.overwrites] if node.output.shape else ()
            spare = [x for x in candidates if self._storage.may_overwrite(x, node, position)]
            if spare and node.op == "scatter" and len(self._program.donated) > 1:
                self._lines.append(f"saved.append(rows_at({arguments[0]}, {arguments[1]}))")
            arguments += [f"out={_name(value)}" for value in spare[:1]]
            self._globals[f"k{node.output.id}"] = kernel
            self._lines.append(f"{name} = k{node.output.id}({', '.join(arguments)})")

    def _free(self, node: Node, position: int) -> None:
        self._lines += [
            f"del {_name(value)}"
            for value in dict.fromkeys((*node.inputs, node.output))
            if (holds_size(value.shape) or value.nbytes >= _WORTH_FREEING)
            and self._storage.dies_at(value, position)
            and _name(value) not in self._globals
        ]

    def _result(self, output: Value) -> str:
        convert = "asarray" if self._storage.hand_over(output) else "array"
        return f"{convert}({_name(output)}, order='C')"
