"""Checks of the contract itself: who owns which memory, and what a caller may do with a program."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array, Buffer, Device, Executable, Node, trace
from tensorspan.backend import primitives as p
from tensorspan.backend.catalog import ANY
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.testing.outcomes import Broken, Declined, expect, outcome
from tensorspan.testing.programs import refusal, run_on_reference
from tensorspan.testing.report import Result
from tensorspan.testing.samples import samples_of
from tensorspan.testing.samples.draw import FLOAT32, Draw
from tensorspan.testing.tolerance import describe

TOPIC = "contract"


def check_contract(device: Device) -> Iterator[Result]:
    for dtype in ANY:
        round_trips = functools.partial(_round_trips, device, dtype)
        yield outcome(TOPIC, f"round trips of {dtype}", round_trips)
    for check in _CHECKS:
        name = check.__name__.strip("_").replace("_", " ")
        yield outcome(TOPIC, name, functools.partial(check, device))


def _round_trips(device: Device, dtype: NumpyDType) -> None:
    nodes = [node for op in PROGRAM_OPS for node in _first_node_in(op, dtype)]
    if not any(answer is True for answer in device.supports_all(nodes)):
        raise Declined(f"it takes no op in {dtype}")
    draw = Draw(TOPIC)
    block = draw.wild(dtype, (6, 5, 4))
    layouts = [block, block.T, block[::-1, 1::2], np.broadcast_to(block[0, 0], (3, 4))]
    for array in [*layouts, block[0, 0, :1].reshape(()), block[:0], draw.wild(dtype, (300_007,))]:
        expected, what = array.copy(), f"{describe(array)} with strides {array.strides}"
        expect(device.lend(device.borrow(array)), expected, f"borrow and lend of {what}")
        expect(device.download(device.upload(array)), expected, f"upload and download of {what}")

    source = block.copy()
    buffer = device.upload(source)
    source[...] = 0
    expect(device.download(buffer), block, "after the uploaded array was changed")
    device.download(buffer)[...] = 0
    expect(device.download(buffer), block, "after a downloaded array was changed")


def _first_node_in(op: str, dtype: NumpyDType) -> list[Node]:
    nodes = (sample.program.nodes[0] for sample in samples_of(op))
    return list(itertools.islice((node for node in nodes if node.output.dtype == dtype), 1))


class _Trial:
    """A compiled program of exact arithmetic, whose calls are compared with the reference's."""

    def __init__(
        self,
        device: Device,
        function: Callable[..., Sequence[Array]],
        arrays: Sequence[NDArray],
        donated: frozenset[int] = frozenset(),
        constant: frozenset[int] = frozenset(),
    ) -> None:
        self.device = device
        program = trace(function, *arrays)
        self.program = dataclasses.replace(program, donated=donated, constant=constant)
        if reason := refusal(device, self.program):
            raise Declined(reason)
        self.compiled = device.compile(self.program)

    def call(
        self, arrays: Sequence[NDArray], when: str, buffers: Sequence[Buffer] | None = None
    ) -> Sequence[Buffer]:
        outputs = self.compiled(*(map(self.device.upload, arrays) if buffers is None else buffers))
        self.compare(outputs, arrays, when)
        return outputs

    def compare(self, outputs: Sequence[Buffer], arrays: Sequence[NDArray], when: str) -> None:
        for buffer, expected in zip(outputs, run_on_reference(self.program, arrays), strict=True):
            expect(self.device.download(buffer), expected, when)


def _squares(count: int, seed: str = "") -> list[NDArray]:
    draw = Draw(seed)
    return [draw.whole(FLOAT32, (37, 37)) for _ in range(count)]


def _step(x: Array, y: Array) -> list[Array]:
    total = x + y
    return [total, total + x]


def _refusals_give_a_reason(device: Device) -> None:
    for op in PROGRAM_OPS:
        nodes = [sample.program.nodes[0] for sample in samples_of(op)]
        for node, answer in zip(nodes, device.supports_all(nodes), strict=True):
            if answer is not True and not (isinstance(answer, str) and answer):
                raise Broken(f"supports gave {answer!r}, not True or a reason, for {node}")


def _outputs_serve_as_inputs(device: Device) -> None:
    arrays = _squares(2)
    trial = _Trial(device, _step, arrays)
    buffers: Sequence[Buffer] = [device.upload(array) for array in arrays]
    for _ in range(3):
        last, buffers = arrays, trial.compiled(*buffers)
        arrays = run_on_reference(trial.program, arrays)
    trial.compare(buffers, last, "after three calls with no download between them")


def _one_buffer_as_two_inputs(device: Device) -> None:
    (array,) = _squares(1)
    buffer = device.upload(array)
    _Trial(device, _step, [array] * 2).call([array] * 2, "the result", [buffer] * 2)


def _unused_and_empty_inputs(device: Device) -> None:
    arrays = [np.zeros((0, 3), FLOAT32), *_squares(2)]
    _Trial(device, lambda empty, unused, x: [x + x], arrays).call(arrays, "the result")


def _constant_inputs_may_change(device: Device) -> None:
    trial = _Trial(device, lambda x, w: [p.matmul(x, w)], _squares(2), constant=frozenset({1}))
    # Each call's buffers are freed before the next, so a new one may have an old one's address.
    for seed in "abcd":
        trial.call(_squares(2, seed), "with another buffer for a constant input")


def _donation(
    device: Device, function: Callable[..., Sequence[Array]], arrays: list[NDArray]
) -> None:
    trial = _Trial(device, function, arrays, donated=frozenset({0}))
    kept = [device.upload(array) for array in arrays[1:]]
    first = trial.call(arrays, "the result", [device.upload(arrays[0]), *kept])
    others = [arrays[0] + 1, *arrays[1:]]
    trial.call(others, "a second call", [device.upload(others[0]), *kept])
    trial.compare(first, arrays, "the first call's result, after the second call")


def _a_donated_input_read_late(device: Device) -> None:
    _donation(device, _step, _squares(2))


def _a_donated_input_read_transposed(device: Device) -> None:
    _donation(device, lambda x, y: [x.transpose([1, 0]) + y, x[::-1] + x], _squares(2))


def _a_donated_scatter(device: Device) -> None:
    table, rows = _squares(2)
    arrays = [table, np.array([3, 36, 3, -1, 37], np.int32), rows[:5]]
    _donation(device, lambda x, at, rows: [p.scatter(x, at, rows, "add")], arrays)
    _donation(device, lambda x, at, rows: [p.scatter(x, at, rows), p.gather(x, at)], arrays)


def _lent_outputs_share_no_memory(device: Device) -> None:
    """For each op that tempts a device to return a view."""
    views: list[Callable[[Array], Array]] = [
        p.copy,
        lambda x: x.reshape([x.size]),
        lambda x: x.transpose([1, 0]),
        lambda x: x[1:],
        lambda x: x.broadcast_to([2, *x.shape]),
    ]
    arrays = _squares(1)
    taken = [view for view in views if not refusal(device, trace(view, *arrays))]

    def function(x: Array) -> list[Array]:
        total = x + x
        return [total, *(view(source) for view in taken for source in (x, total))]

    trial, source = _Trial(device, function, arrays), arrays[0].copy()
    source.flags.writeable = False
    outputs = trial.call(arrays, "with a borrowed, read-only input", [device.borrow(source)])
    lent = [device.lend(buffer) for buffer in outputs]
    if any(np.shares_memory(x, y) for x, y in itertools.combinations([source, *lent], 2)):
        raise Broken("an output shares memory with an input, or with another output")

    del outputs
    device.release_memory()
    trial.call(_squares(1, "other"), "after release_memory")
    for array, expected in zip(lent, run_on_reference(trial.program, arrays), strict=True):
        expect(array, expected, "a lent array, after its buffer was dropped")


def _programs_run_from_several_threads(device: Device) -> None:
    trials = {seed: _Trial(device, _step, _squares(2)) for seed in "abc"}

    def work(seed: str) -> None:
        for _ in range(3):
            trials[seed].call(_squares(2, seed), "while other threads use the device")

    with ThreadPoolExecutor(len(trials)) as pool:
        list(pool.map(work, trials))


def _profile_gives_the_outputs(device: Device) -> None:
    arrays = _squares(2)
    trial = _Trial(device, _step, arrays)
    if not isinstance(trial.compiled, Executable):
        raise Declined("it compiles to plain functions")
    outputs, kernels = trial.compiled.profile(*map(device.upload, arrays))
    trial.compare(outputs, arrays, "the result")
    positions = range(len(trial.program.nodes))
    if not kernels or any(k.seconds < 0 or set(k.nodes).difference(positions) for k in kernels):
        raise Broken(f"these cannot be the times of a program of two nodes: {kernels}")


_CHECKS = (
    _refusals_give_a_reason,
    _outputs_serve_as_inputs,
    _one_buffer_as_two_inputs,
    _unused_and_empty_inputs,
    _constant_inputs_may_change,
    _a_donated_input_read_late,
    _a_donated_input_read_transposed,
    _a_donated_scatter,
    _lent_outputs_share_no_memory,
    _programs_run_from_several_threads,
    _profile_gives_the_outputs,
)
