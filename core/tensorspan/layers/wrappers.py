"""Cells that are made of other cells."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

from tensorspan._engine.graph.scopes import device as device_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import array, math, random
from tensorspan._engine.ops.control import nests
from tensorspan._engine.ops.nn.dropout import dropout
from tensorspan._engine.ops.sources import static_value
from tensorspan._engine.ops.state import Variable, variable_scope
from tensorspan.errors import InvalidTypeError, require
from tensorspan.layers.cells import LSTMStateTuple, RNNCell


def checked_cell(cell: Any) -> Any:
    if not (callable(cell) and hasattr(cell, "state_size") and hasattr(cell, "output_size")):
        raise InvalidTypeError(f"{cell!r:.80} is not an RNNCell")
    return cell


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which takes the output of the one before."""

    def __init__(self, cells: Sequence[RNNCell], state_is_tuple: bool = True) -> None:
        super().__init__()
        require(cells, "MultiRNNCell needs at least one cell")
        if not isinstance(cells, list | tuple):
            raise InvalidTypeError(f"cells must be a list or a tuple, not {cells!r:.80}")
        self._cells, self._state_is_tuple = list(map(checked_cell, cells)), state_is_tuple
        require(
            state_is_tuple or not any(isinstance(cell.state_size, tuple) for cell in cells),
            "a cell's state is a tuple, so state_is_tuple must be true",
        )

    @property
    def state_size(self) -> Any:
        sizes = tuple(cell.state_size for cell in self._cells)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self._cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        if not self._state_is_tuple:
            return super().zero_state(batch_size, dtype)
        return tuple(cell.zero_state(batch_size, dtype) for cell in self._cells)

    def _weights(self, trained: bool) -> list[Variable]:
        return [variable for cell in self._cells for variable in cell._weights(trained)]

    def call(self, inputs: Any, state: Any) -> Any:
        if not self._state_is_tuple:
            state = array.split(state, [cell.state_size for cell in self._cells], axis=1)
        require(
            isinstance(state, list | tuple) and len(state) == len(self._cells),
            f"the state must be a tuple with an item for each of the {len(self._cells)} cells",
        )
        states = []
        for i, cell in enumerate(self._cells):
            with variable_scope(f"cell_{i}"):
                inputs, new_state = cell(inputs, state[i])
            states.append(new_state)
        return inputs, tuple(states) if self._state_is_tuple else array.concat(states, 1)


class _Wrapper(RNNCell):
    """It opens no scope, so the cell's variables keep their names."""

    def __init__(self, cell: RNNCell) -> None:
        super().__init__()
        self.cell = checked_cell(cell)

    @property
    def state_size(self) -> Any:
        return self.cell.state_size

    @property
    def output_size(self) -> Any:
        return self.cell.output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self.cell.zero_state(batch_size, dtype)

    def _weights(self, trained: bool) -> list[Variable]:
        return list(self.cell._weights(trained))


class ResidualWrapper(_Wrapper):
    """Adds a cell's inputs to its outputs, or gives both to `residual_fn`."""

    def __init__(self, cell: RNNCell, residual_fn: Callable[[Any, Any], Any] | None = None) -> None:
        super().__init__(cell)
        self._combine = residual_fn or (lambda *both: nests.map_leaves(_residual, *both))

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        outputs, state = self.cell(inputs, state, scope=scope)
        return self._combine(inputs, outputs), state


def _residual(inputs: Tensor, outputs: Tensor) -> Tensor:
    return math.add_n([inputs, outputs])  # Unlike +, it does not broadcast.


class DeviceWrapper(_Wrapper):
    """Pins a cell to a device."""

    def __init__(self, cell: RNNCell, device: Any) -> None:
        super().__init__(cell)
        self._device = device

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        with device_scope(self._device):
            return self.cell(inputs, state, scope=scope)


class DropoutWrapper(_Wrapper):
    """Dropout on a cell's inputs, outputs and state, but never on an LSTM's memory.

    With `variational_recurrent`, all the steps and examples of a run drop the same units.
    """

    def __init__(
        self,
        cell: RNNCell,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(cell)
        self.wrapped_cell, self._seed = cell, seed
        self._keep: dict[str, Any] = {}
        self._noise: dict[str, list[Tensor]] = {}
        for part, keep, sizes in (
            ("input", input_keep_prob, input_size),
            ("output", output_keep_prob, cell.output_size),
            ("state", state_keep_prob, cell.state_size),
        ):
            known = static_value(keep)
            require(known is None or 0 <= known <= 1, f"{part}_keep_prob must be in [0, 1]")
            if known is not None and known == 1:
                continue
            self._keep[part] = keep
            if variational_recurrent:
                require(
                    dtype is not None and sizes is not None,
                    "variational_recurrent needs dtype and, to drop inputs, input_size",
                )
                self._noise[part] = [
                    random.random_uniform(
                        [1, *TensorShape(size).as_list()], dtype=dtype, seed=self._seed_of(part, i)
                    )
                    for i, size in enumerate(nests.flatten(sizes))
                ]

    def _seed_of(self, part: str, leaf: int) -> int | None:
        return None if self._seed is None else zlib.crc32(f"{self._seed} {part} {leaf}".encode())

    def _dropped(self, part: str, values: Any) -> Any:
        if part not in self._keep:
            return values
        keep, leaves = self._keep[part], nests.flatten(values)
        for i, is_memory in enumerate(nests.flatten(_memories(values))):
            if is_memory:
                continue
            if part in self._noise:
                leaves[i] = leaves[i] / keep * math.floor(self._noise[part][i] + keep)
            else:
                leaves[i] = dropout(leaves[i], keep, seed=self._seed_of(part, i))
        return nests.pack_like(values, leaves)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        outputs, state = self.cell(self._dropped("input", inputs), state, scope=scope)
        return self._dropped("output", outputs), self._dropped("state", state)


def _memories(state: Any) -> Any:
    """For each tensor of a state, whether it is the memory of an LSTM."""
    if isinstance(state, LSTMStateTuple):
        return [True, False]
    if isinstance(state, list | tuple):
        return [_memories(part) for part in state]
    return nests.map_leaves(lambda _: False, state)
