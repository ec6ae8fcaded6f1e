"""What the ops that write variables share. Each exists for ref and for resource variables."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import graph_for
from tensorspan._engine.graph.tensor import Tensor, TensorLike
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors
from tensorspan._engine.ops.state.handles import ReadVariableOp, VarHandleOp
from tensorspan.errors import InvalidTypeError


class Update(Op):
    """An op that writes its leading inputs. Its signature is the one for ref variables."""

    inert_attributes = frozenset({"use_locking"})
    updates = 1
    differentiable = False
    resource_form: ClassVar[type[Update]]

    def write(self, *inputs: Any, name: str | None = None) -> Operation:
        """Add the op, in the form that its variables need."""
        handles = [handle_of(variable) for variable in inputs[: self.updates]]
        operands = inputs[self.updates :]
        if not isinstance(source := handles[0].op.definition, VarHandleOp):
            return self.apply(*handles, *operands, name=name)
        # A handle does not tell plain data which dtype to take.
        parameters = self._parsed_signature.inputs[self.updates :]
        with graph_for(handles).as_default():
            typed = [
                convert_to_tensor(x, source.dtype) if p.type == "T" and not holds_tensors(x) else x
                for x, p in zip(operands, parameters, strict=True)
            ]
        return self.resource_form(**self.attrs).apply(*handles, *typed, name=name)

    def written(self, *inputs: Any, name: str | None = None) -> Tensor:
        """Add the op, and return its first variable's value after it."""
        operation = self.write(*inputs, name=name)
        if operation.outputs:
            return operation.outputs[0]
        with operation.graph.control_dependencies([operation]):
            return read(handle_of(inputs[0]))


_Update = TypeVar("_Update", bound=type[Update])


def for_resources(
    op: type[Update], name: str | None = None, variable: str = "T", **defaults: Any
) -> type[Update]:
    """The same op for resource variables, called `name` or else Resource<Name>.

    `variable` is what its signature calls the type of the values.
    """
    inputs = op.signature.partition("->")[0]
    signature = re.sub(r"\bT\b", variable, re.sub(r"&T(=\w+)?", "resource", inputs)) + "->"
    members = {"signature": signature, "__module__": op.__module__, **defaults}
    return type(name or f"Resource{op.__name__}", (op,), members)


def with_resource_form(*args: Any, **kwargs: Any) -> Callable[[_Update], _Update]:
    """Class decorator that registers an update, and what `for_resources` makes of it."""

    def declare(op: _Update) -> _Update:
        op.resource_form = register(for_resources(op, *args, **kwargs))
        return register(op)

    return declare


def handle_of(variable: Any) -> Tensor:
    """The tensor through which a variable is written."""
    if isinstance(variable, TensorLike):
        tensor = variable._as_graph_element()
        definition = tensor.op.definition
        if definition._is_variable or tensor.dtype is dtypes.resource:
            return tensor
        if any(output.is_ref for output in definition._parsed_signature.outputs):
            return tensor
    raise InvalidTypeError(f"only a variable can be assigned to, but got {variable!r:.80}")


def read(handle: Tensor, name: str | None = None) -> Tensor:
    """The value of a resource variable."""
    source = handle.op.definition
    if not isinstance(source, VarHandleOp):
        raise InvalidTypeError(f"{handle.op.label} is not a resource variable")
    return ReadVariableOp(dtype=source.dtype)(handle, name=name)
