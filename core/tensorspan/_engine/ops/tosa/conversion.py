"""From one type to another: CAST keeps values, and RESCALE moves between quantised scales."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import as_array, convert_to_tensor, holds_tensors
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.fixed_point import centered, saturated, scaled, unsigned, wide
from tensorspan._engine.ops.tosa.requirements import requires_int32
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype, int16, int32, is_float
from tensorspan.errors import require

__all__ = ["cast", "rescale"]


@register
class TOSA_CAST(base.Converting):
    signature = "input: T -> out_type"
    # Any change of type, so long as it is not between bool and a float.
    out_types: ClassVar = {
        source: [x for x in base.ALL if x is not source and {x.numpy.kind, kind} != {"b", "f"}]
        for source in base.ALL
        for kind in [source.numpy.kind]
    }

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def lower(self, x: Array) -> Array:
        rounds = is_float(x.dtype) and self.out_type.is_integer
        return (p.rint(x) if rounds else x).astype(self.out_type.numpy)


def cast(input: Any, out_type: Any, name: str | None = None) -> Tensor:
    """Convert `input` to `out_type`.

    A float becomes the nearest integer, with halves going to the even one, and saturates. An
    integer wraps around when it becomes a narrower one.
    """
    return TOSA_CAST(out_type=as_dtype(out_type))(input, name=name)


@register
class TOSA_RESCALE(base.Converting):
    signature = (
        "input: T, multiplier: Tmul, shift: int8, input_zp: T, output_zp: out_type -> out_type"
    )
    out_types: ClassVar = dict.fromkeys(base.INTEGERS, base.INTEGERS)
    scale32: bool
    rounding_mode: str
    per_channel: bool
    input_unsigned: bool
    output_unsigned: bool

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        outputs = super().output_dtypes(inputs)
        base.check_type(inputs[1], [int32 if self.scale32 else int16], "the multiplier")
        return outputs

    def infer(
        self, x: Spec, multiplier: Spec, shift: Spec, input_zp: Spec, output_zp: Spec
    ) -> Shape:
        modes = "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"
        base.check_choice(self.rounding_mode, modes, "rounding_mode")
        require(self.scale32 or self.rounding_mode != "DOUBLE_ROUND", "DOUBLE_ROUND needs scale32")
        require(
            not (self.input_unsigned and self.output_unsigned),
            "the input and the output must not both be unsigned",
        )
        if self.input_unsigned or self.output_unsigned:
            is_narrow = x.dtype != np.int32 and self.out_type is not int32
            require(is_narrow, "with unsigned data, neither the input nor the output may be int32")
        base.check_zero_point(input_zp, "input_zp", self.input_unsigned)
        base.check_zero_point(output_zp, "output_zp", self.output_unsigned)
        require(not self.per_channel or x.rank, "per_channel needs an input of rank 1 or more")
        channels = x.dims[-1] if self.per_channel else 1
        base.check_length(multiplier, channels, "the multiplier")
        base.check_length(shift, channels, "the shift")
        return x.shape

    def lower(
        self, x: Array, multiplier: Array, shift: Array, input_zp: Array, output_zp: Array
    ) -> Array:
        if self.input_unsigned:
            x, input_zp = x.astype(unsigned(x.dtype)), input_zp.astype(unsigned(x.dtype))
        if self.output_unsigned:
            output_zp = output_zp.astype(unsigned(output_zp.dtype))
        if not self.per_channel:
            multiplier, shift = multiplier[0], shift[0]
        # The result of SINGLE_ROUND is among those that INEXACT_ROUND allows.
        double_round = self.rounding_mode == "DOUBLE_ROUND"
        result = scaled(centered(x, input_zp), multiplier, shift, double_round) + wide(output_zp[0])
        requires_int32(result, "result", input=x)
        return saturated(result, output_zp.dtype).astype(self.out_type.numpy)


def rescale(
    input: Any,
    multiplier: Any,
    shift: Any,
    out_type: Any,
    input_zp: Any = 0,
    output_zp: Any = 0,
    scale32: bool = True,
    rounding_mode: str = "SINGLE_ROUND",
    per_channel: bool = False,
    input_unsigned: bool = False,
    output_unsigned: bool = False,
    name: str | None = None,
) -> Tensor:
    """Move integers from one quantisation to another.

    The result is `(input - input_zp) * multiplier / 2**shift + output_zp`, rounded and saturated.
    Unsigned data is held in signed tensors of the same bits.
    """
    x, out_type = convert_to_tensor(input, name="input"), as_dtype(out_type)
    op = TOSA_RESCALE(
        out_type=out_type,
        scale32=scale32,
        rounding_mode=rounding_mode,
        per_channel=per_channel,
        input_unsigned=input_unsigned,
        output_unsigned=output_unsigned,
    )
    return op(
        x,
        convert_to_tensor(base.vector(multiplier), int32 if scale32 else int16, "multiplier"),
        base.vector(shift),
        _zero_point(input_zp, x.dtype, input_unsigned),
        _zero_point(output_zp, out_type, output_unsigned),
        name=name,
    )


def _zero_point(value: Any, dtype: DType, is_unsigned: bool) -> Any:
    """Plain data for an unsigned zero point is its value, which the graph holds as bits."""
    value = base.vector(value)
    if holds_tensors(value) or not is_unsigned or dtype not in base.INTEGERS:
        return value
    return as_array(value, as_dtype(unsigned(dtype.numpy))).astype(dtype.numpy)
