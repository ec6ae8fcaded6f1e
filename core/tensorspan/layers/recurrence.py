"""Running a cell along a sequence: unrolled, or in a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import array, control, math, reduce
from tensorspan._engine.ops.control import nests
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state import variable_scope
from tensorspan.errors import InvalidTypeError, require
from tensorspan.layers.cells import RNNCell
from tensorspan.layers.wrappers import checked_cell


def _first_state(cell: RNNCell, given: Any, batch: Tensor, dtype: Any) -> Any:
    checked_cell(cell)
    if given is not None:
        return nests.map_leaves(convert_to_tensor, given)
    require(dtype is not None, "without an initial_state, dtype must be given")
    return cell.zero_state(batch, dtype)


def _lengths(given: Any, batch: Tensor) -> Tensor | None:
    if given is None:
        return None
    lengths = math.cast(given, dtypes.int32)
    require(lengths.shape.ndims in (None, 1), f"sequence_length must be a vector: {lengths}")
    return array.reshape(lengths, [batch], name="sequence_length")


def _step(cell: RNNCell, inputs: Any, state: Any, time: Any, lengths: Tensor | None) -> Any:
    """A sequence that has ended gives zeros and keeps its state."""
    outputs, following = cell(inputs, state)
    following = nests.pack_like(state, nests.flatten(following))
    if lengths is None:
        return outputs, following
    has_ended = lengths <= time

    def unless_ended(old: Tensor, new: Tensor) -> Tensor:
        return new if new.shape.ndims == 0 else math.select(has_ended, old, new)

    return (
        nests.map_leaves(lambda x: unless_ended(array.zeros_like(x), x), outputs),
        nests.map_leaves(unless_ended, state, following),
    )


def static_rnn(
    cell: RNNCell,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """Apply `cell` to each batch in the list `inputs`, adding operations for every step.

    Return the list of outputs and the last state.
    """
    if not isinstance(inputs, list | tuple):
        raise InvalidTypeError(f"inputs must be a list with an item for each step, not {inputs!r}")
    require(inputs, "inputs must not be empty")
    with variable_scope(scope or "rnn") as opened:
        batch = array.shape(nests.flatten(inputs)[0])[0]
        state = _first_state(cell, initial_state, batch, dtype)
        lengths, outputs = _lengths(sequence_length, batch), []
        for time, step_inputs in enumerate(inputs):
            output, state = _step(cell, step_inputs, state, time, lengths)
            outputs.append(output)
            opened.reuse_variables()
        return outputs, state


def _swap_batch_and_time(x: Tensor) -> Tensor:
    return array.transpose(x, [1, 0, *range(2, x.spec.rank)])


def dynamic_rnn(
    cell: RNNCell,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """Run `cell` over `inputs` [batch, time, ...] in a loop; return the outputs and the last state.

    With `time_major`, time is the first axis. After an example's `sequence_length`, its outputs are
    zero and its state stays as it is.
    """
    with variable_scope(scope or "rnn"):
        series = [convert_to_tensor(x) for x in nests.flatten(inputs)]
        for x in series:
            require(
                (x.shape.ndims or 0) >= 3 and x.shape[2:].is_fully_defined(),
                f"the inputs must be [batch, time, ...] with a known depth, but are {x.shape}",
            )
        series = series if time_major else list(map(_swap_batch_and_time, series))
        steps, batch = array.unstack(array.shape(series[0])[:2])
        state = _first_state(cell, initial_state, batch, dtype)
        lengths = _lengths(sequence_length, batch)
        last = steps if lengths is None else math.minimum(steps, reduce.reduce_max(lengths))

        sources = [control.TensorArray(x.dtype, steps).unstack(x) for x in series]
        sinks = [
            control.TensorArray(
                dtype or nests.flatten(state)[0].dtype,
                steps,
                element_shape=series[0].shape[1:2].concatenate(TensorShape(size)),
            )
            for size in nests.flatten(cell.output_size)
        ]

        def advance(time: Tensor, sinks: list[Any], state: Any) -> Any:
            now = nests.pack_like(inputs, [source.read(time) for source in sources])
            outputs, state = _step(cell, now, state, time, lengths)
            written = zip(sinks, nests.flatten(outputs), strict=True)
            return time + 1, [sink.write(time, output) for sink, output in written], state

        # One step always runs, so that the steps left out are filled with zeros of the right shape.
        last = math.minimum(steps, math.maximum(last, 1))
        _, sinks, state = control.while_loop(lambda t, *_: t < last, advance, (0, sinks, state))
        stacked = [sink.stack() for sink in sinks]
        for x in stacked:
            x.set_shape(series[0].shape[:2].concatenate(x.shape[2:]))
        outputs = stacked if time_major else list(map(_swap_batch_and_time, stacked))
        return nests.pack_like(cell.output_size, outputs), state


def _reversed(sequences: Any, lengths: Any, time_axis: int) -> Any:
    if lengths is None:
        return nests.map_leaves(lambda x: array.reverse(x, [time_axis]), sequences)
    return nests.map_leaves(
        lambda x: array.reverse_sequence(x, lengths, time_axis, 1 - time_axis), sequences
    )


def bidirectional_dynamic_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Run `dynamic_rnn` forward with `cell_fw` and backward with `cell_bw`.

    Return the pair of outputs and the pair of last states.
    """

    def run(name: str, cell: RNNCell, inputs: Any, state: Any) -> tuple[Any, Any]:
        return dynamic_rnn(
            cell, inputs, sequence_length, state, dtype, time_major=time_major, scope=name
        )

    def flipped(sequences: Any) -> Any:
        return _reversed(sequences, sequence_length, 0 if time_major else 1)

    with variable_scope(scope or "bidirectional_rnn"):
        forward, state_fw = run("fw", cell_fw, inputs, initial_state_fw)
        backward, state_bw = run("bw", cell_bw, flipped(inputs), initial_state_bw)
    return (forward, flipped(backward)), (state_fw, state_bw)


def static_bidirectional_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """Run `static_rnn` forward with `cell_fw` and backward with `cell_bw`.

    Return a list with each step's two outputs joined, the last forward state, and the last backward
    state.
    """

    def flipped(steps: Sequence[Any]) -> list[Any]:
        if sequence_length is None:
            return list(steps[::-1])
        series = [array.stack(leaves) for leaves in zip(*map(nests.flatten, steps), strict=True)]
        unstacked = map(array.unstack, _reversed(series, sequence_length, 0))
        return [nests.pack_like(steps[0], leaves) for leaves in zip(*unstacked, strict=True)]

    with variable_scope(scope or "bidirectional_rnn"):
        forward, state_fw = static_rnn(
            cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw"
        )
        backward, state_bw = static_rnn(
            cell_bw, flipped(inputs), initial_state_bw, dtype, sequence_length, "bw"
        )
    joined = nests.map_leaves(lambda *both: array.concat(both, 1), forward, flipped(backward))
    return joined, state_fw, state_bw
