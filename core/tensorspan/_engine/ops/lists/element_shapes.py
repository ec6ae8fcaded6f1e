"""Element shapes as list ops take them: -1 for an unknown size, and alone for an unknown rank."""

from __future__ import annotations

from tensorspan import dtypes
from tensorspan._engine.graph.op import Held, Host
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import constant
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec


def encoded(shape: Shape) -> Tensor:
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return constant(sizes, dtypes.int32, name="element_shape")


def decoded(operand: Spec) -> Shape:
    if operand.shape is None or len(operand.shape) != 1 or operand.shape[0] is None:
        return None
    return tuple(None if size is None or size < 0 else size for size in operand.peek())


def read(host: Host, operand: Held) -> Shape:
    return decoded(Spec(operand.dtype, operand.shape, host.read(operand)))
