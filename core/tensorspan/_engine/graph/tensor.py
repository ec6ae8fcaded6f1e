"""Tensors, and the things that can stand in for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from tensorspan._engine.graph.tensor_shape import TensorShape, as_shape
from tensorspan._engine.graph.upward import upward
from tensorspan.backend import shapes
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidStateError, InvalidTypeError, require

if TYPE_CHECKING:
    from tensorspan._engine.graph.graph import Graph
    from tensorspan._engine.graph.operation import Operation


def _operator(name: str) -> Callable[..., Tensor]:
    return lambda *operands: upward.operators[name](*operands)


def _operator_pair(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _operator(name), lambda self, other: upward.operators[name](other, self)


class TensorLike:
    """Something with a tensor's value, and Python's operators for it. `==` is identity."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes `array * tensor` reach `__rmul__`.

    @property
    def graph(self) -> Graph:
        raise NotImplementedError

    def _as_tensor(self) -> Tensor:
        """The tensor that an op consumes."""
        raise NotImplementedError

    def _as_graph_element(self) -> Tensor:
        """The tensor that a run fetches or feeds."""
        return self._as_tensor()

    def numpy(self) -> Any:
        """Return the value as numpy data. This works only in eager mode."""
        if self.graph.eager is None:
            raise InvalidStateError(f"{self} has no value outside eager mode; run it in a session")
        return self.graph.eager.value(self._as_graph_element())

    __add__, __radd__ = _operator_pair("add")
    __sub__, __rsub__ = _operator_pair("sub")
    __mul__, __rmul__ = _operator_pair("mul")
    __truediv__, __rtruediv__ = _operator_pair("truediv")
    __floordiv__, __rfloordiv__ = _operator_pair("floordiv")
    __mod__, __rmod__ = _operator_pair("mod")
    __pow__, __rpow__ = _operator_pair("pow")
    __matmul__, __rmatmul__ = _operator_pair("matmul")
    __and__, __rand__ = _operator_pair("and")
    __or__, __ror__ = _operator_pair("or")
    __xor__, __rxor__ = _operator_pair("xor")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("invert")
    __getitem__ = _operator("getitem")

    def __iter__(self) -> Iterator[Tensor]:
        tensor = self._as_tensor()
        if not tensor.spec.shape or tensor.spec.shape[0] is None:
            raise InvalidTypeError(f"cannot iterate over {tensor}: its length is not known")
        return (tensor[i] for i in range(tensor.spec.shape[0]))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidTypeError(f"{self} has no value until a session runs it")


class Tensor(TensorLike):
    """One output of an operation: a value that a session can compute.

    A tensor holds no data. It has a `dtype` and a `shape`, which may be only partly known, and `op`
    is the operation that computes it. Python's arithmetic operators and square brackets add
    operations to the graph, but `==` compares identity.

    `spec` holds the dtype, the shape and any known value in the form that an op's rules take.
    """

    __slots__ = ("_consumers", "dtype", "op", "spec", "value_index")

    def __init__(self, op: Operation, value_index: int, dtype: DType, spec: Spec) -> None:
        self.op = op
        self.value_index = value_index
        self.dtype = dtype
        self.spec = spec
        self._consumers: list[Operation] = []

    @property
    def name(self) -> str:
        """The operation's name and the number of the output, such as "logits:0"."""
        return f"{self.op.name}:{self.value_index}"

    @property
    def _shown_name(self) -> str:
        """The name for reports: the tensor's own in its ONNX file, if it has one."""
        return self.op.graph._names_in_file.get(self) or self.name

    @property
    def graph(self) -> Graph:
        """The graph that this tensor belongs to."""
        return self.op.graph

    @property
    def device(self) -> str:
        """The device query that the operation is pinned to, or "" if there is none."""
        return self.op.device

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape before a run, as a `TensorShape`."""
        return TensorShape(self.spec.shape)

    def get_shape(self) -> TensorShape:
        """Return `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Add `shape` to what is known of the tensor's shape. It must agree with the rest."""
        known, given = self.spec.shape, as_shape(shape)
        require(
            shapes.compatible(known, given),
            f"{self.op.label} has shape {shapes.show(known)}, so it cannot be {shapes.show(given)}",
        )
        self.spec.shape = shapes.merge(known, given)

    def consumers(self) -> list[Operation]:
        """Return the operations that take this tensor as an input."""
        return list(self._consumers)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Compute this tensor in `session`, or in the default session, and return its value."""
        return upward.evaluate(self, feed_dict, session)

    def breakpoint(self, callback: Callable[[Tensor, list[Any], Any], object]) -> Tensor:
        """Call `callback(tensor, inputs, value)` in each run that computes this tensor.

        `inputs` are the values of its operation's inputs. The tensor itself is returned.
        """
        self.graph._root.breakpoints.append((self, callback))
        return self

    def to_math(self) -> str:
        """Return the formula that computes this tensor, such as `tanh(mat_mul(x, w) + b)`."""
        return upward.to_math(self)

    def _as_tensor(self) -> Tensor:
        return self

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            f"{self} has no truth value while the graph is built; use `is not None`, cond or where"
        )

    def __str__(self) -> str:
        shape = "" if self.spec.shape is None else f", shape={self.shape}"
        device = f", device={self.device}" if self.device else ""
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name}{device})'

    def __repr__(self) -> str:
        return f"<ts.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


class IndexedSlicesValue(NamedTuple):
    """What a run gives for `IndexedSlices`."""

    values: NDArray
    indices: NDArray
    dense_shape: NDArray | None


class IndexedSlices(TensorLike):
    """A sparse tensor that is zero except that `values[i]` is added to each row `indices[i]`.

    The gradient of `gather` has this form, which lets an optimizer update only the rows that were
    read. `dense_shape` is the shape of the whole tensor.
    """

    def __init__(self, values: Tensor, indices: Tensor, dense_shape: Tensor | None = None) -> None:
        self.values = values
        self.indices = indices
        self.dense_shape = dense_shape

    @property
    def graph(self) -> Graph:
        """The graph that `values` belongs to."""
        return self.values.graph

    @property
    def op(self) -> Operation:
        """The operation that computes `values`."""
        return self.values.op

    @property
    def name(self) -> str:
        """The name of `values`."""
        return self.values.name

    @property
    def dtype(self) -> DType:
        """The dtype of `values`."""
        return self.values.dtype

    @property
    def device(self) -> str:
        """The device query that `values` is pinned to, or "" if there is none."""
        return self.values.device

    def _as_tensor(self) -> Tensor:
        return upward.densify(self)

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices}, values={self.values})"
