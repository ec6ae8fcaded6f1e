"""The cells that take a recurrent network one step forward."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import array, linalg, math
from tensorspan._engine.ops.control import nests
from tensorspan._engine.ops.nn.bias import bias_add
from tensorspan._engine.ops.state import Variable
from tensorspan.dtypes import as_dtype
from tensorspan.errors import UnimplementedError, require
from tensorspan.layers import by_name
from tensorspan.layers.base import Declared, Layer


class LSTMStateTuple(NamedTuple):
    """An LSTM's memory `c` and its last output `h`."""

    c: Any
    h: Any

    @property
    def dtype(self) -> Any:
        """The dtype of the state's tensors."""
        return self.c.dtype


class RNNCell(Layer):
    """The base class of cells, which take a recurrent network one step forward.

    `cell(inputs, state)` returns the output and the next state. A subclass defines `state_size`,
    `output_size`, and a `call` that may use `get_variable`.
    """

    @property
    def state_size(self) -> Any:
        """The size of one example's state: a number, a `TensorShape`, or nested tuples of them."""
        raise NotImplementedError

    @property
    def output_size(self) -> Any:
        """The size of one example's output."""
        raise NotImplementedError

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """Return a state of zeros for `batch_size` examples, in the structure of `state_size`."""
        with name_scope(f"{type(self).__name__}ZeroState"):
            return nests.map_leaves(
                lambda size: array.zeros([batch_size, *TensorShape(size).as_list()], dtype),
                self.state_size,
            )

    def get_initial_state(
        self, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        """Return a state of zeros for the batch `inputs`, or for `batch_size` and `dtype`."""
        if inputs is not None:
            batch_size, dtype = array.shape(inputs)[0], inputs.dtype
        require(
            batch_size is not None and dtype is not None, "give inputs, or batch_size and dtype"
        )
        return self.zero_state(batch_size, dtype)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        return super().__call__(inputs, state, scope=scope)


class _Cell(Declared, RNNCell):
    """A cell of `num_units` units."""

    num_units: int
    activation: Any
    reuse: Any

    def __post_init__(self) -> None:
        self._reuse = self.reuse or self._reuse
        self.activation = by_name.activation(self.activation or "tanh")
        super().__post_init__()

    @property
    def state_size(self) -> Any:
        return self.num_units

    @property
    def output_size(self) -> Any:
        return self.num_units

    def add_affine(
        self, shape: TensorShape, gates: int, prefix: str = "", kernel: Any = None, bias: Any = None
    ) -> tuple[Variable, Variable]:
        """The kernel and the bias with which `_affine` gives this many values for each unit."""
        self._require_rank(shape, 2)
        require(as_dtype(self.dtype).is_floating, f"a cell needs floats, not {self.dtype}")
        rows, columns = self._known_size(shape, 1) + self.output_size, gates * self.num_units
        return (
            self.add_weight(f"{prefix}kernel", [rows, columns], initializer=kernel),
            self.add_weight(f"{prefix}bias", [columns], initializer=bias or "zeros"),
        )


def _affine(inputs: Tensor, recurrent: Tensor, weights: tuple[Variable, Variable]) -> Tensor:
    kernel, bias = weights
    return bias_add(linalg.matmul(array.concat([inputs, recurrent], 1), kernel), bias)


@dataclass(eq=False, repr=False)
class BasicRNNCell(_Cell):
    """The simplest cell. Its output and state are `activation([inputs, state] @ kernel + bias)`."""

    num_units: int
    activation: Any = None
    reuse: Any = None
    name: Any = None

    def build(self, input_shape: TensorShape) -> None:
        self._step = self.add_affine(input_shape, 1)
        self.built = True

    def call(self, inputs: Tensor, state: Tensor) -> Any:
        output = self.activation(_affine(inputs, state, self._step))
        return output, output


@dataclass(eq=False, repr=False)
class GRUCell(_Cell):
    """A gated recurrent unit, whose reset gate acts before the product with the kernel."""

    num_units: int
    activation: Any = None
    reuse: Any = None
    kernel_initializer: Any = None
    bias_initializer: Any = None
    name: Any = None

    def build(self, input_shape: TensorShape) -> None:
        kernel, bias = self.kernel_initializer, self.bias_initializer
        self._gates = self.add_affine(input_shape, 2, "gates/", kernel, bias or "ones")
        self._candidate = self.add_affine(input_shape, 1, "candidate/", kernel, bias)
        self.built = True

    def call(self, inputs: Tensor, state: Tensor) -> Any:
        reset, keep = array.split(math.sigmoid(_affine(inputs, state, self._gates)), 2, axis=1)
        candidate = self.activation(_affine(inputs, reset * state, self._candidate))
        output = keep * state + (1 - keep) * candidate
        return output, output


class _LSTM(_Cell):
    forget_bias: float
    state_is_tuple: bool
    use_peepholes = False
    initializer: Any = None
    num_proj: int | None = None
    cell_clip: float | None = None
    proj_clip: float | None = None

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self.num_units, self.output_size)
        return sizes if self.state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self.num_proj or self.num_units

    def build(self, input_shape: TensorShape) -> None:
        self._gates = self.add_affine(input_shape, 4, kernel=self.initializer)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [self.num_units], initializer=self.initializer)
            for gate in ("fio" if self.use_peepholes else "")
        }
        if self.num_proj:
            shape = self.num_units, self.num_proj
            self._projection = self.add_weight("projection/kernel", shape, None, self.initializer)
        self.built = True

    def call(self, inputs: Tensor, state: Any) -> Any:
        c, h = state if self.state_is_tuple else array.split(state, [self.num_units, -1], axis=1)
        admit, news, keep, show = array.split(_affine(inputs, h, self._gates), 4, axis=1)
        kept = c * self._gate("f", keep + self.forget_bias, c)
        c = _clipped(kept + self._gate("i", admit, c) * self.activation(news), self.cell_clip)
        h = self.activation(c) * self._gate("o", show, c)
        if self.num_proj:
            h = _clipped(linalg.matmul(h, self._projection), self.proj_clip)
        return h, LSTMStateTuple(c, h) if self.state_is_tuple else array.concat([c, h], 1)

    def _gate(self, name: str, logits: Tensor, c: Tensor) -> Tensor:
        return math.sigmoid(logits + self._peepholes[name] * c if self._peepholes else logits)


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else math.clip_by_value(x, -limit, limit)


@dataclass(eq=False, repr=False)
class BasicLSTMCell(_LSTM):
    """A long short-term memory cell, without the options of `LSTMCell`."""

    num_units: int
    forget_bias: float = 1.0
    state_is_tuple: bool = True
    activation: Any = None
    reuse: Any = None
    name: Any = None


@dataclass(eq=False, repr=False)
class LSTMCell(_LSTM):
    """Long short-term memory, with optional peepholes, clipping and a projection of the output."""

    num_units: int
    use_peepholes: bool = False
    cell_clip: float | None = None
    initializer: Any = None
    num_proj: int | None = None
    proj_clip: float | None = None
    num_unit_shards: None = None
    num_proj_shards: None = None
    forget_bias: float = 1.0
    state_is_tuple: bool = True
    activation: Any = None
    reuse: Any = None
    name: Any = None

    def __post_init__(self) -> None:
        if self.num_unit_shards or self.num_proj_shards:
            raise UnimplementedError("variables cannot be partitioned; leave out the shards")
        super().__post_init__()
