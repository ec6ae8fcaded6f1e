"""Checks the rules of the backend contract: who owns which memory, and how programs may be called.

The name of each function in `_CHECKS` is also the name of its check in a report.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array, Buffer, Device, Executable, Node, trace
from tensorspan.backend import primitives as p
from tensorspan.backend.device import offer
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.testing.outcomes import Broken, Declined, expect, outcome
from tensorspan.testing.programs import refusal, run_on_reference
from tensorspan.testing.report import Result
from tensorspan.testing.samples import samples_of
from tensorspan.testing.samples.draw import FLOAT32, Draw
from tensorspan.testing.samples.sample import dtypes_of
from tensorspan.testing.tolerance import describe

TOPIC = "contract"


def check_contract(device: Device) -> Iterator[Result]:
    """Yield one result for each rule of the contract, and for the transfers of each dtype."""
    for dtype in dtypes_of("copy"):
        round_trips = functools.partial(_round_trips, device, dtype)
        yield outcome(TOPIC, f"round trips of {dtype}", round_trips)
    for check in _CHECKS:
        name = check.__name__.strip("_").replace("_", " ")
        yield outcome(TOPIC, name, functools.partial(check, device))


def _round_trips(device: Device, dtype: NumpyDType) -> None:
    """Check that arrays of any layout reach the device and come back unchanged, as real copies."""
    nodes = [node for op in PROGRAM_OPS for node in _first_node_in(op, dtype)]
    if not any(answer is True for answer in offer(device, nodes)):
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
    """Return a list with the first sample node of `op` whose result has `dtype`, if any."""
    nodes = (sample.program.nodes[0] for sample in samples_of(op))
    return list(itertools.islice((node for node in nodes if node.output.dtype == dtype), 1))


class _Subject:
    """A program compiled on the device under test, whose results are compared with the reference's.

    The program's arithmetic must be exact. If the device refuses it, the check counts as declined.
    """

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
        """Run on `arrays`, or on `buffers` that hold them, and return the checked outputs."""
        outputs = self.compiled(*(map(self.device.upload, arrays) if buffers is None else buffers))
        self.compare(outputs, arrays, when)
        return outputs

    def compare(self, outputs: Sequence[Buffer], arrays: Sequence[NDArray], when: str) -> None:
        """Check `outputs` against the reference's for `arrays`. `when` begins the message."""
        for buffer, expected in zip(outputs, run_on_reference(self.program, arrays), strict=True):
            expect(self.device.download(buffer), expected, when)


def _squares(count: int, seed: str = "") -> list[NDArray]:
    """Return `count` square matrices of small whole numbers."""
    draw = Draw(seed)
    return [draw.whole(FLOAT32, (37, 37)) for _ in range(count)]


def _step(x: Array, y: Array) -> list[Array]:
    """Compute two outputs, the second of which reads both the first output and an input."""
    total = x + y
    return [total, total + x]


def _refusals_give_a_reason(device: Device) -> None:
    """Check that `supports` always answers with True or with a reason."""
    for op in PROGRAM_OPS:
        nodes = [sample.program.nodes[0] for sample in samples_of(op)]
        for node, answer in zip(nodes, offer(device, nodes), strict=True):
            if answer is not True and not (isinstance(answer, str) and answer):
                raise Broken(f"supports gave {answer!r}, not True or a reason, for {node}")


def _outputs_serve_as_inputs(device: Device) -> None:
    """Check that one call's outputs can be the next call's inputs, with no wait between them."""
    arrays = _squares(2)
    subject = _Subject(device, _step, arrays)
    buffers: Sequence[Buffer] = [device.upload(array) for array in arrays]
    for _ in range(3):
        last, buffers = arrays, subject.compiled(*buffers)
        arrays = run_on_reference(subject.program, arrays)
    subject.compare(buffers, last, "after three calls with no download between them")


def _one_buffer_as_two_inputs(device: Device) -> None:
    """Check that the same buffer can be passed twice in one call."""
    (array,) = _squares(1)
    buffer = device.upload(array)
    _Subject(device, _step, [array] * 2).call([array] * 2, "the result", [buffer] * 2)


def _unused_and_empty_inputs(device: Device) -> None:
    """Check that a program can have an input that it never reads, and one with no elements."""
    arrays = [np.zeros((0, 3), FLOAT32), *_squares(2)]
    _Subject(device, lambda empty, unused, x: [x + x], arrays).call(arrays, "the result")


def _constant_inputs_may_change(device: Device) -> None:
    """Check that a device which prepares a constant input notices when it gets another buffer."""
    subject = _Subject(device, lambda x, w: [p.matmul(x, w)], _squares(2), constant=frozenset({1}))
    # Each call's buffers are freed before the next, so a new one may have an old one's address.
    for seed in "abcd":
        subject.call(_squares(2, seed), "with another buffer for a constant input")


def _donation(
    device: Device, function: Callable[..., Sequence[Array]], arrays: list[NDArray]
) -> None:
    """Check `function` with its first input donated, over two calls."""
    subject = _Subject(device, function, arrays, donated=frozenset({0}))
    kept = [device.upload(array) for array in arrays[1:]]
    first = subject.call(arrays, "the result", [device.upload(arrays[0]), *kept])
    others = [arrays[0] + 1, *arrays[1:]]
    subject.call(others, "a second call", [device.upload(others[0]), *kept])
    subject.compare(first, arrays, "the first call's result, after the second call")


def _a_donated_input_read_late(device: Device) -> None:
    """Check that a donated input is not overwritten before its last reader has run."""
    _donation(device, _step, _squares(2))


def _a_donated_input_read_transposed(device: Device) -> None:
    """Check that a donated input is not overwritten while it is read in another order."""
    _donation(device, lambda x, y: [x.transpose([1, 0]) + y, x[::-1] + x], _squares(2))


def _a_donated_scatter(device: Device) -> None:
    """Check a scatter into a donated table, alone and beside another reader of that table."""
    table, rows = _squares(2)
    arrays = [table, np.array([3, 36, 3, -1, 37], np.int32), rows[:5]]
    _donation(device, lambda x, at, rows: [p.scatter(x, at, rows, "add")], arrays)
    _donation(device, lambda x, at, rows: [p.scatter(x, at, rows), p.gather(x, at)], arrays)


def _lent_outputs_share_no_memory(device: Device) -> None:
    """Check that outputs have memory of their own, even for ops that could return a view."""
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

    subject, source = _Subject(device, function, arrays), arrays[0].copy()
    source.flags.writeable = False
    outputs = subject.call(arrays, "with a borrowed, read-only input", [device.borrow(source)])
    lent = [device.lend(buffer) for buffer in outputs]
    if any(np.shares_memory(x, y) for x, y in itertools.combinations([source, *lent], 2)):
        raise Broken("an output shares memory with an input, or with another output")

    del outputs
    device.release_memory()
    subject.call(_squares(1, "other"), "after release_memory")
    for array, expected in zip(lent, run_on_reference(subject.program, arrays), strict=True):
        expect(array, expected, "a lent array, after its buffer was dropped")


def _programs_run_from_several_threads(device: Device) -> None:
    """Check that different programs can run on the device from several threads at once."""
    subjects = {seed: _Subject(device, _step, _squares(2)) for seed in "abc"}

    def work(seed: str) -> None:
        for _ in range(3):
            subjects[seed].call(_squares(2, seed), "while other threads use the device")

    with ThreadPoolExecutor(len(subjects)) as pool:
        list(pool.map(work, subjects))


def _profile_gives_the_outputs(device: Device) -> None:
    """Check that `profile` gives the same outputs as a call, with times that make sense."""
    arrays = _squares(2)
    subject = _Subject(device, _step, arrays)
    if not isinstance(subject.compiled, Executable):
        raise Declined("it compiles to plain functions")
    outputs, kernels = subject.compiled.profile(*map(device.upload, arrays))
    subject.compare(outputs, arrays, "the result")
    positions = range(len(subject.program.nodes))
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
