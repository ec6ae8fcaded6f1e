"""Workloads of one op, or of a few that should become one kernel."""

from __future__ import annotations

from typing import Any

from tensorspan.tools.workloads.library import Library
from tensorspan.tools.workloads.workload import Input, Weights, Workload


def gelu_of(lib: Library, x: Any) -> Any:
    return 0.5 * x * (1.0 + lib.tanh(0.7978845608 * (x + 0.044715 * (x * x * x))))


def layer_norm_of(lib: Library, weights: Weights, x: Any, width: int, name: str) -> Any:
    centred = x - lib.row_mean(x)
    normal = centred * lib.rsqrt(lib.row_mean(centred * centred) + 1e-5)
    scale = weights(f"{name}/scale", (width,), 0.1, 1)
    return normal * scale + weights(f"{name}/offset", (width,), 0.1)


def scalar_add() -> Workload:
    inputs = {"a": Input(()), "b": Input(())}
    return Workload("scalar_add", "a scalar add", inputs, lambda lib, _, a, b: a + b)


def gelu(n: int) -> Workload:
    inputs = {"x": Input((n, n))}
    return Workload("gelu", f"GELU chain, {n}²", inputs, lambda lib, _, x: gelu_of(lib, x))


def softmax(n: int) -> Workload:
    inputs = {"x": Input((n, n))}
    return Workload("softmax", f"softmax, {n}²", inputs, lambda lib, _, x: lib.softmax(x))


def layer_norm(n: int) -> Workload:
    def compute(lib: Library, weights: Weights, x: Any) -> Any:
        return layer_norm_of(lib, weights, x, n, "norm")

    return Workload("layer_norm", f"layer norm, {n}²", {"x": Input((n, n))}, compute)


def sums(n: int, axis: int) -> Workload:
    name, inputs = ("column", "row")[axis], {"x": Input((n, n))}
    return Workload(f"{name}_sum", f"{name} sum, {n}²", inputs, lambda lib, _, x: lib.sum(x, axis))


def resize(batch: int, height: int, width: int) -> Workload:
    return Workload(
        "resize",
        f"bilinear resize ×2, {batch}×{height}×{width}×3",
        {"x": Input((batch, height, width, 3))},
        lambda lib, _, x: lib.resize(x, 2 * height, 2 * width),
    )


def matmul(
    name: str,
    sizes: tuple[int, int, int],
    batch: tuple[int, ...] = (),
    transposed: str = "",
    dtype: str = "float32",
) -> Workload:
    """`sizes` are m, k and n. `transposed` names the operands stored so: "a", "b" or "ab"."""
    m, k, n = sizes
    flip_a, flip_b = "a" in transposed, "b" in transposed
    words = [
        f"{dtype} matmul",
        *(f"{count} batches of" for count in batch),
        f"{m}³" if m == k == n else f"{m}×{k}×{n}",
        *[f"with {' and '.join(transposed.upper())} transposed"] * bool(transposed),
    ]
    inputs = {
        "a": Input((*batch, *((k, m) if flip_a else (m, k))), dtype),
        "b": Input((*batch, *((n, k) if flip_b else (k, n))), dtype),
    }
    return Workload(
        name, " ".join(words), inputs, lambda lib, _, a, b: lib.matmul(a, b, flip_a, flip_b)
    )


def conv(batch: int, side: int, channels: int) -> Workload:
    def compute(lib: Library, weights: Weights, x: Any) -> Any:
        return lib.conv(x, weights("filters", (3, 3, channels, channels), (9 * channels) ** -0.5))

    title = f"conv 3×3, {batch}×{side}×{side}×{channels}"
    return Workload("conv", title, {"x": Input((batch, side, side, channels))}, compute)
