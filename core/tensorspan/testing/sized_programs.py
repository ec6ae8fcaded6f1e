"""Checks that a device which `takes_sizes` runs one compiled program rightly at many sizes.

Each case is traced with two symbols, compiled, and called at every pair of sizes that passes its
guards. A pair that fails them is compiled anew, as in a session. Inputs are small whole numbers, so
that sums are exact in any order.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tensorspan.backend import Array, Device, Program, Value, composites, trace
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import Size, Symbols
from tensorspan.testing.outcomes import Broken, Declined, outcome
from tensorspan.testing.programs import as_taken_by, refusal, run_on_reference
from tensorspan.testing.report import Result
from tensorspan.testing.tolerance import Tolerance, difference

TOPIC = "sizes"
# The first pair is compiled. The others lie on both sides of the usual widths of vectors and tiles.
_SIZES = ((5, 12), (2, 2), (3, 2), (2, 7), (8, 16), (17, 9), (33, 3), (4, 65), (2, 257), (5, 12))
_TOLERANCE = Tolerance(32, 32)
_WINDOWS: dict[str, Any] = {"window": (2, 3), "strides": (2, 1), "padding": ((0, 1), (1, 1))}

# From two sizes to the shapes of the float32 inputs, and a function of those inputs.
_Case = Callable[[int, int], tuple[Sequence[tuple[int, ...]], Callable[..., Any]]]


def _convolved(x: Array, filters: Array) -> list[Array]:
    """A convolution whose padding depends on the image's size, and both of its gradients."""
    _, height, width, _ = x.shape
    padding = ((height % 2, 1), (1, 1))
    attrs: dict[str, Any] = {"strides": (2, 1), "dilations": (1, 1), "padding": padding}
    y = composites.conv2d(x, filters, groups=1, **attrs)
    return [
        y,
        composites.conv2d_input_grad(y, filters, size=(height, width), groups=1, **attrs),
        composites.conv2d_filter_grad(x, y, window=(3, 3), groups=1, **attrs),
    ]


def _pooled(x: Array) -> list[Array]:
    largest = composites.max_pool(x, **_WINDOWS)
    slope = composites.max_pool_grad(x, largest, **_WINDOWS)
    return [largest, slope, composites.sum_pool(x, **_WINDOWS)]


def _normalised(x: Array, scale: Array) -> Array:
    shifted = x - p.reduce_max(x, [1], keepdims=True)
    return shifted * p.rsqrt(p.reduce_sum(shifted * shifted, [1], keepdims=True) + 1) * scale


def _indexed(x: Array, rows: Array) -> list[Array]:
    indices = p.iota(rows.shape[0]) * 2
    return [p.gather(x, indices, 0), p.gather(x, indices, 1), p.scatter(x, indices, rows, "add")]


_CASES: dict[str, _Case] = {
    "broadcasting": lambda m, n: (
        [(m, n), (n,), (m, 1)],
        lambda x, row, column: p.select(x < row, x * column + row, p.maximum(x, 1) - x * x),
    ),
    "a chain along rows": lambda m, n: ([(m, n), (n,)], _normalised),
    "sizes as values": lambda m, n: (
        [(m, n)],
        lambda x: [x * p.full([], m * n, x.dtype), p.iota(n + 1) + p.full([1], n // 2, np.int32)],
    ),
    "reshapes and transposes": lambda m, n: (
        [(m, n, 4)],
        lambda x: (x.transpose([1, 2, 0]).reshape([2 * n, 2 * m]) + 1).reshape([n, m, 4]),
    ),
    "slices": lambda m, n: (
        [(m, n)],
        lambda x: [x[1:, ::2], x[m - 1], x[::-1, n // 2 :], x[:1].broadcast_to([n, n])],
    ),
    "joins and padding": lambda m, n: (
        [(m, 3), (n, 3)],
        lambda x, y: [p.concat([x, y, x], 0), p.pad(x, [(n, 1), (0, m)], 7, [1, 0])],
    ),
    "reductions": lambda m, n: (
        [(m, n, 3)],
        lambda x: [*(p.reduce_sum(x, axes) for axes in ([0], [1], [2], [0, 1])), p.reduce_max(x)],
    ),
    "positions and scans": lambda m, n: (
        [(m, n)],
        lambda x: [p.argmax(x, 1), p.argmin(x, 0), p.cumsum(x, 0), p.cumsum(x, 1), p.argsort(x)],
    ),
    "softmax": lambda m, n: ([(m, n)], composites.softmax),
    "gather and scatter": lambda m, n: ([(m, n), (m, n)], _indexed),
    "matmuls": lambda m, n: (
        [(m, n), (n, 5), (2, 3, m)],
        lambda a, b, c: [p.matmul(a, b), p.matmul(c, a.reshape([1, m, n]))],
    ),
    "convolutions": lambda m, n: ([(1, m, n, 2), (3, 3, 2, 2)], _convolved),
    "pooling": lambda m, n: ([(1, m, n, 2)], _pooled),
}


def check_sizes(device: Device) -> Iterator[Result]:
    """Yield one result for each case. A device that takes no sizes declines them all."""
    for name, case in _CASES.items():
        yield outcome(TOPIC, f"{name} at many sizes", functools.partial(_check, device, case))


def _check(device: Device, case: _Case) -> None:
    if not device.takes_sizes:
        raise Declined("it takes no symbolic sizes")
    compiled: list[tuple[Callable[..., bool], Callable[..., Any]]] = []
    draw = np.random.default_rng(0)
    for sizes in _SIZES:
        if not any(guards_hold(*sizes) for guards_hold, _ in compiled):
            compiled.append(_compiled(device, case, sizes))
        call = next(call for guards_hold, call in compiled if guards_hold(*sizes))
        exact = _traced(case, sizes)
        arrays = [draw.integers(-3, 4, x.shape).astype(x.dtype) for x in exact.inputs]
        outputs = call(*map(device.upload, arrays), *sizes)
        for buffer, expected in zip(outputs, run_on_reference(exact, arrays), strict=True):
            if fault := difference(device.download(buffer), expected, _TOLERANCE):
                raise Broken(f"at the sizes {sizes}: {fault}")


def _traced(case: _Case, sizes: Sequence[int]) -> Program:
    shapes, function = case(*sizes)
    return trace(function, *(Value(0, np.dtype(np.float32), shape) for shape in shapes))


def _compiled(
    device: Device, case: _Case, sizes: Sequence[int]
) -> tuple[Callable[..., bool], Callable[..., Any]]:
    """Compile a case with symbols. Return the test of its guards, and the device's function."""
    symbols = Symbols(sizes)
    program = as_taken_by(device, _traced(case, symbols.sizes))
    if reason := refusal(device, program):
        raise Declined(reason)
    program = dataclasses.replace(program, sizes=symbols.sizes).with_sizes(symbols.simplifier())
    call, guards_hold = device.compile(program), symbols.guard_function()
    _retire(symbols)
    return guards_hold, call


def _retire(symbols: Symbols) -> None:
    """Make any further use of a stage's sizes raise an error, since their values are now stale."""
    for size in symbols.made():
        size.__class__ = _RetiredSize


class _RetiredSize(Size):
    def __getattribute__(self, name: str) -> NoReturn:
        raise Broken("a symbolic size was used while the program ran; use the call's ints instead")
