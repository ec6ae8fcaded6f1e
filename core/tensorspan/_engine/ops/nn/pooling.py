"""The Python forms of pooling, all built from the ops in `pooling_ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.nn import pooling_ops as ops
from tensorspan._engine.ops.nn.arguments import integers, padding_attrs, per_axis, text
from tensorspan._engine.ops.nn.as_2d import OneRow
from tensorspan.dtypes import as_dtype
from tensorspan.errors import require

__all__ = [
    "avg_pool",
    "avg_pool1d",
    "avg_pool3d",
    "max_pool",
    "max_pool1d",
    "max_pool3d",
    "max_pool_with_argmax",
    "pool",
]


def _attrs(ksize: Any, strides: Any, padding: Any, data_format: str | None) -> dict[str, Any]:
    layout = text(data_format or "NHWC")
    return {
        "ksize": per_axis(ksize, layout, "ksize"),
        "strides": per_axis(strides, layout, "strides"),
        "data_format": layout,
        **padding_attrs(padding),
    }


def max_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str | None = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """Return the largest value in each window of size `ksize` in the images, for each channel."""
    op = ops.MaxPool(**_attrs(ksize, strides, padding, data_format))
    return op(either(value=value, input=input), name=name)


def avg_pool(
    value: Any = None,
    ksize: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str | None = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """Return the mean of each window of size `ksize` in the images. Padding is not counted."""
    op = ops.AvgPool(**_attrs(ksize, strides, padding, data_format))
    return op(either(value=value, input=input), name=name)


def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    Targmax: Any = None,
    name: str | None = None,
    output_dtype: Any = None,
    include_batch_in_index: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the result of `max_pool`, and the position of each maximum.

    A position is an index into the flattened image, or with `include_batch_in_index` into the whole
    flattened batch.
    """
    attrs = _attrs(ksize, strides, padding, data_format)
    require(attrs.pop("data_format") == "NHWC", "max_pool_with_argmax takes only NHWC")
    index = as_dtype(either("int64", Targmax=Targmax, output_dtype=output_dtype))
    op = ops.MaxPoolWithArgmax(
        Targmax=index, include_batch_in_index=include_batch_in_index, **attrs
    )
    largest, places = op.apply(input, name=name).outputs
    return largest, places


def _over_volumes(op: Callable[..., Op], result: str) -> Callable[..., Tensor]:
    def pool_volumes(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: str,
        data_format: str | None = "NDHWC",
        name: str | None = None,
    ) -> Tensor:
        return op(**_attrs(ksize, strides, padding, data_format or "NDHWC"))(input, name=name)

    pool_volumes.__doc__ = f"Return the {result} of each window of volumes [N, D, H, W, C]."
    return pool_volumes


def _over_sequences(
    pool_images: Callable[..., Tensor], default_name: str, result: str
) -> Callable[..., Tensor]:
    def pool_sequences(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: str,
        data_format: str | None = "NWC",
        name: str | None = None,
    ) -> Tensor:
        row = OneRow(data_format)
        with name_scope(name, default_name, [input]) as scope:
            sizes = row.per_axis(ksize, "ksize"), row.per_axis(strides, "strides")
            images = pool_images(row.as_images(input), *sizes, padding, row.data_format, scope)
            return row.as_sequences(images)

    pool_sequences.__doc__ = f"Return the {result} of each window of sequences [N, W, C]."
    return pool_sequences


max_pool1d = _over_sequences(max_pool, "MaxPool1d", "maximum")
avg_pool1d = _over_sequences(avg_pool, "AvgPool1D", "mean")
max_pool3d = _over_volumes(ops.MaxPool3D, "maximum")
avg_pool3d = _over_volumes(ops.AvgPool3D, "mean")
POOLS: dict[tuple[str, int], Callable[..., Tensor]] = {
    ("MAX", 1): max_pool1d,
    ("AVG", 1): avg_pool1d,
    ("MAX", 2): max_pool,
    ("AVG", 2): avg_pool,
    ("MAX", 3): max_pool3d,
    ("AVG", 3): avg_pool3d,
}


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    padding: str,
    dilation_rate: Any = None,
    strides: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Apply "MAX" or "AVG" pooling over one to three axes, as many as `window_shape` has."""
    kind = pooling_type, len(integers(window_shape, "window_shape"))
    require(
        kind in POOLS,
        f"pooling is 'MAX' or 'AVG' over 1 to 3 axes, not {kind[0]!r} over {kind[1]}",
    )
    rates = integers(either(1, dilation_rate=dilation_rate, dilations=dilations), "dilations")
    require(set(rates) == {1}, "dilated pooling is not supported")
    name = name or f"{pooling_type.lower()}_pool"
    return POOLS[kind](input, window_shape, strides, padding, data_format, name)
