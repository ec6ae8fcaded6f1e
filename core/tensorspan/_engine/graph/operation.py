"""The nodes of a graph."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorspan._engine.graph import limits
from tensorspan._engine.graph.op import Op, fold_into, output_shapes
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.upward import upward
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidTypeError, InvalidValueError, require

if TYPE_CHECKING:
    from tensorspan._engine.graph.graph import Graph


class NodeFields(NamedTuple):
    """The fields of a NodeDef that a device function looks at. `Graph.as_graph_def` has all."""

    name: str
    op: str
    device: str
    input: list[str]


class Operation:
    """One node of a graph: an op applied to input tensors.

    Functions such as `ts.add` create operations, and a tensor's `op` is the operation that computes
    it. `inputs` and `outputs` are its tensors, and `control_inputs` are the operations that must
    run before it.
    """

    def __init__(self, graph: Graph, name: str, definition: Op, inputs: Sequence[Tensor]) -> None:
        self.graph = graph
        self.name = name
        self.definition = definition
        self.inputs = tuple(inputs)
        self.control_inputs: list[Operation] = []
        self._device = ""
        self.colocated_with: Operation | None = None
        self.custom_gradient = ""
        """The name of a gradient that replaces the op's own. A file holds only this name."""
        self._gradient_function: Callable[..., Any] | None = None
        """That gradient's code, if it belongs to this one operation."""
        self.position = 0
        """Where it comes in the order of creation."""
        self.source = users_line()
        """The file and line that built it."""

        try:
            dtypes = definition.output_dtypes([x.dtype for x in inputs])
            specs = self._specs(dtypes, [x.spec for x in inputs])
        except (InvalidValueError, InvalidTypeError) as error:
            seen = describe_operands([x.spec for x in inputs])
            raise type(error)(f"{self.label}: {error}{seen}") from None
        for spec in specs:
            if spec.shape is not None and spec.rank > limits.RANK:
                limits.check(spec.rank, limits.RANK, f"the rank of {self.label}")
        self.outputs = [Tensor(self, i, dtypes[i], spec) for i, spec in enumerate(specs)]
        for tensor in inputs:
            tensor._consumers.append(self)

    def _inferred(self, operands: Sequence[Spec]) -> list[Spec]:
        """What the op's rules say of its outputs, given this of its inputs."""
        return self._specs([x.dtype for x in self.outputs], operands)

    def _specs(self, dtypes: Sequence[DType], operands: Sequence[Spec]) -> list[Spec]:
        try:
            found = output_shapes(self.definition, operands, len(dtypes))
        except NotKnown:
            found = [None] * len(dtypes)
        specs = [Spec(dtype.numpy, shape) for dtype, shape in zip(dtypes, found, strict=True)]
        fold_into(specs, self.definition, operands)
        return specs

    @property
    def device(self) -> str:
        """The query that the operation is pinned to, or "". A change holds from the next run."""
        return self._device

    @device.setter
    def device(self, query: str) -> None:
        if query != self._device and self.graph._operations.get(self.name) is self:
            self.graph._root._repin_count += 1
        self._device = query

    @property
    def type(self) -> str:
        """The type of the operation's op, such as "MatMul"."""
        return self.definition.type_name

    @property
    def plain_name(self) -> str:
        """The name, fit to build other names from. One from an ONNX file may hold ":" or "^"."""
        return self.name.replace(":", "_").replace("^", "_")

    @property
    def label(self) -> str:
        """The operation as error messages name it: `'loss/exp' (Exp, train.py:41)`."""
        return describe_node(self.name, self.type, self.source)

    @property
    def node_def(self) -> NodeFields:
        """The operation's name, type, device and input names, as a `NodeDef` would hold them."""
        inputs = [x.name.removesuffix(":0") for x in self.inputs]
        waits = [f"^{x.name}" for x in self.control_inputs]
        return NodeFields(self.name, self.type, self.device, inputs + waits)

    def values(self) -> tuple[Tensor, ...]:
        """Return the operation's output tensors."""
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        """Return the value of the attribute `name`. As in TensorFlow, text comes back as bytes."""
        attrs = self.definition.attrs
        if name not in attrs:
            attrs = self.definition._parsed_signature.bind(attrs, [x.dtype for x in self.inputs])
        require(name in attrs, f"{self.label} has no attribute '{name}'")
        value = attrs[name]
        if isinstance(value, str):
            return value.encode()
        return list(value) if isinstance(value, tuple) else value

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Run this operation in `session`, or else in the default session."""
        upward.evaluate(self, feed_dict, session)

    def _add_output(self, dtype: DType, shape: Shape) -> Tensor:
        self.outputs.append(Tensor(self, len(self.outputs), dtype, Spec(dtype.numpy, shape)))
        return self.outputs[-1]

    def _set_inputs(self, inputs: Sequence[Tensor]) -> None:
        """Rewire the node, as a loop's back edge needs. Its outputs stay as they are."""
        for tensor in self.inputs:
            tensor._consumers.remove(self)
        self.inputs = tuple(inputs)
        for tensor in inputs:
            tensor._consumers.append(self)

    def __repr__(self) -> str:
        return f"<ts.Operation '{self.name}' type={self.type}>"


def describe_node(name: str, type_name: str, source: tuple[str, int]) -> str:
    """`'loss/exp' (Exp, train.py:41)`. A node from a file has line 0, which is left out."""
    file, line = source
    file = os.path.basename(file)  # noqa: PTH119 (pathlib is slow to import)
    return f"'{name}' ({type_name}, {file}{f':{line}' if line else ''})"


def describe_operands(operands: Sequence[Spec]) -> str:
    """The end of a message about a node: the dtypes and shapes that it was given."""
    listed = [f"{x.dtype}{shapes.show(x.shape)}" for x in operands[:6]]
    return f". Its inputs are {', '.join(listed)}{', ...' * (len(operands) > 6)}" * bool(operands)


def users_line() -> tuple[str, int]:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tensorspan":
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
