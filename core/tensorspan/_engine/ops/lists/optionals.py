"""The optionals in which TensorFlow's branches keep values for their gradients.

An optional is a list here, which is empty if it has no value.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Held, Host, PureHostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.lists.element_ops import GivesScalar
from tensorspan._engine.ops.lists.elements import boxed
from tensorspan._engine.ops.lists.values import TensorList, list_in
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType
from tensorspan.errors import require


@register
class OptionalFromValue(GivesScalar):
    signature = "components: *Toutput_types -> optional: variant"

    def drive(self, host: Host, *values: Held) -> Sequence[Held]:
        empty = TensorList(dtypes.variant, None)
        return [boxed(host, empty.updated(enumerate(values), len(values)))]

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Tensor]:
        reader = OptionalGetValue(
            output_types=tuple(x.dtype for x in op.inputs),
            output_shapes=tuple(x.spec.shape for x in op.inputs),
        )
        return reader.apply(grad).outputs


@register
class OptionalNone(OptionalFromValue):
    signature = "-> optional: variant"
    differentiable = False


@register
class OptionalHasValue(GivesScalar):
    signature = "optional: variant -> has_value: bool"
    differentiable = False

    def drive(self, host: Host, optional: Held) -> Sequence[Held]:
        return [host.hold(np.array(list_in(host, optional).length > 0))]


@register
class OptionalGetValue(PureHostOp):
    signature = "optional: variant -> components: *output_types"
    output_types: tuple[DType, ...]
    output_shapes: tuple[Shape, ...]

    def infer(self, optional: Spec) -> list[Shape]:
        return list(self.output_shapes)

    def drive(self, host: Host, optional: Held) -> Sequence[Held]:
        items = list_in(host, optional)
        require(items.length, "the optional has no value")
        values = [items.get(host, i) for i in range(items.length)]
        is_right = [x.dtype for x in values] == [dtype.numpy for dtype in self.output_types]
        require(is_right, "the optional holds other dtypes")
        return values

    def gradient(self, op: Operation, *grads: Tensor) -> Tensor:
        return OptionalFromValue()(*grads)
