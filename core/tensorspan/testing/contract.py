"""Checks the rules of the backend contract: who owns which memory, and how programs may be called.

Each check has a program that shows its fault best, and runs it in any dtype that the device has. A
device that lacks those ops is checked with plain samples of the ops that it does have.

The name of each function in `_CHECKS` is also the name of its check in a report.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array, Buffer, Device, Executable, trace
from tensorspan.backend import primitives as p
from tensorspan.backend.device import offer
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.errors import ResourceExhaustedError
from tensorspan.testing.fitting import Job, fit
from tensorspan.testing.outcomes import Broken, Declined, expect, may_decline, outcome
from tensorspan.testing.programs import objection, refusal, side_by_side
from tensorspan.testing.report import Result
from tensorspan.testing.samples import Sample, plain_samples_of, samples_of
from tensorspan.testing.samples.draw import Draw
from tensorspan.testing.samples.sample import Traced, dtypes_of
from tensorspan.testing.tolerance import EXACT, describe

TOPIC = "contract"

_SQUARE = (37, 37)
_LONG = 300_007
_MAX_MEMORY_TO_FILL = 2**26


def check_contract(device: Device) -> Iterator[Result]:
    """Yield one result for each rule of the contract, and for the transfers of each dtype."""
    claims = _Claims(device)
    for dtype in dtypes_of("copy"):
        round_trips = functools.partial(_round_trips, claims, dtype)
        yield outcome(TOPIC, f"round trips of {dtype}", round_trips)
    for check in _CHECKS:
        name = check.__name__.strip("_").replace("_", " ")
        yield outcome(TOPIC, name, functools.partial(check, claims))


class _Claims:
    """The programs that a device takes, from which the checks are made."""

    def __init__(self, device: Device) -> None:
        self.device = device

    @functools.cached_property
    def plain(self) -> list[Sample]:
        """The plain samples of all ops that the device takes, each in the form that it takes."""
        return self.taken([sample for op in PROGRAM_OPS for sample in plain_samples_of(op)])

    def taken(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return those of `samples` that the device takes, each in the form that it takes."""
        return [answer.sample for answer in fit(self.device, samples) if isinstance(answer, Job)]

    def traced(self, function: Traced, *operands: tuple[int, ...] | NDArray) -> Iterator[Sample]:
        """Yield `function`, whose arithmetic must be exact, in each dtype that the device takes.

        An operand is an array, or the shape of an array of small whole numbers.
        """
        draw = Draw(TOPIC)
        for dtype in dtypes_of("add"):
            arrays = tuple(draw.whole(dtype, x) if isinstance(x, tuple) else x for x in operands)
            name = f"a program in {dtype}"
            sample = Sample(TOPIC, name, trace(function, *arrays), arrays, EXACT)
            yield from filter(_first_input_varies, self.taken([sample]))

    def any_program(self) -> Iterator[Sample]:
        """Yield programs that have an input which varies, with the most telling first."""
        yield from self.traced(_step, _SQUARE, _SQUARE)
        yield from filter(_first_input_varies, self.plain)


def _first_input_varies(sample: Sample) -> bool:
    return bool(sample.arrays) and 0 not in sample.program.constant


def _step(x: Array, y: Array) -> list[Array]:
    """Compute two outputs, the second of which reads both the first output and an input."""
    total = x + y
    return [total, total + x]


class _Subject:
    """A sample's program, compiled on the device under test."""

    def __init__(self, device: Device, sample: Sample, donated: Iterable[int] = ()) -> None:
        self.device, self.sample = device, sample
        self.program = dataclasses.replace(sample.program, donated=frozenset(donated))
        if reason := refusal(device, self.program) or objection(device, self.program):
            raise Declined(reason)
        with may_decline():
            self.compiled = device.compile(self.program)
        self._was_called = False

    def upload(self, sample: Sample) -> list[Buffer]:
        """Return a new buffer for each of the sample's arrays."""
        return [self.device.upload(array) for array in sample.arrays]

    def run(self, buffers: Sequence[Buffer]) -> Sequence[Buffer]:
        """Call the program, which the device may still decline the first time."""
        if self._was_called:
            return self.compiled(*buffers)
        self._was_called = True
        with may_decline():
            return self.compiled(*buffers)

    def call(
        self, sample: Sample, when: str, buffers: Sequence[Buffer] | None = None
    ) -> Sequence[Buffer]:
        """Run on the sample's arrays, or on `buffers` that hold them, and check the outputs."""
        outputs = self.run(self.upload(sample) if buffers is None else buffers)
        _compare(map(self.device.download, outputs), sample, when)
        return outputs


def _compare(found: Iterable[NDArray], sample: Sample, when: str) -> None:
    """Check `found` against the reference's results for `sample`. `when` begins the message."""
    for position, array in zip(range(len(sample.expected)), found, strict=True):
        if fault := sample.judge(position, array):
            raise Broken(f"{when}: {fault} (in {sample.name})")


def _with_first(samples: Iterable[Sample], check: Callable[[Sample], None]) -> None:
    """Run `check` on the first of `samples` whose program the device does not decline."""
    declined = Declined("it takes no program that suits this check")
    for sample in samples:
        try:
            return check(sample)
        except Declined as reason:
            declined = reason
    raise declined


def _with_each(groups: Iterable[Iterable[Sample]], check: Callable[[Sample], None]) -> None:
    """Run `_with_first` on each group. The check is declined only if all of the groups are."""
    declined, has_run = Declined("it takes no program that suits this check"), False
    for samples in groups:
        try:
            _with_first(samples, check)
            has_run = True
        except Declined as reason:
            declined = reason
    if not has_run:
        raise declined


def _round_trips(claims: _Claims, dtype: NumpyDType) -> None:
    """Check that arrays of any layout reach the device and come back unchanged, as real copies."""
    device, programs = claims.device, (sample.program for sample in claims.plain)
    if not any(x.dtype == dtype for own in programs for x in (*own.inputs, *own.outputs)):
        raise Declined(f"it takes no op in {dtype}")
    draw = Draw(TOPIC)
    block = draw.wild(dtype, (6, 5, 4))
    layouts = [block, block.T, block[::-1, 1::2], np.broadcast_to(block[0, 0], (3, 4))]
    length = (
        min(_LONG, device.memory_bytes // 4 // dtype.itemsize) if device.memory_bytes else _LONG
    )
    for array in [*layouts, block[0, 0, :1].reshape(()), block[:0], draw.wild(dtype, (length,))]:
        expected, what = array.copy(), f"{describe(array)} with strides {array.strides}"
        expect(device.lend(device.borrow(array)), expected, f"borrow and lend of {what}")
        expect(device.download(device.upload(array)), expected, f"upload and download of {what}")

    source = block.copy()
    buffer = device.upload(source)
    source[...] = 0
    expect(device.download(buffer), block, "after the uploaded array was changed")
    device.download(buffer)[...] = 0
    expect(device.download(buffer), block, "after a downloaded array was changed")


def _refusals_give_a_reason(claims: _Claims) -> None:
    """Check that `supports` answers with True or a reason, and `review` with nodes and reasons."""
    for op in PROGRAM_OPS:
        programs = [sample.program for sample in samples_of(op)]
        answers = offer(claims.device, [program.nodes[0] for program in programs])
        for program, answer in zip(programs, answers, strict=True):
            (node,) = program.nodes
            if answer is True:
                declined = dict(claims.device.review(program))
                if declined and not (declined.keys() == {0} and _is_reason(declined[0])):
                    raise Broken(f"review gave {declined}, not positions and reasons, for {node}")
            elif not _is_reason(answer):
                raise Broken(f"supports gave {answer!r}, not True or a reason, for {node}")


def _is_reason(answer: object) -> bool:
    return isinstance(answer, str) and bool(answer)


def _outputs_serve_as_inputs(claims: _Claims) -> None:
    """Check that one call's output can be the next call's input, with no wait between them."""

    def can_repeat(sample: Sample) -> bool:
        source, result = sample.program.inputs[0], sample.program.outputs[-1]
        return (source.dtype, source.shape) == (result.dtype, result.shape)

    def check(sample: Sample) -> None:
        subject = _Subject(claims.device, sample)
        first, *others = subject.upload(sample)
        chain = [subject.run([first, *others])]
        for _ in range(2):
            chain.append(subject.run([chain[-1][-1], *others]))
        for outputs in chain:
            found = [claims.device.download(buffer) for buffer in outputs]
            _compare(found, sample, "after three calls with no download between them")
            # Each call is judged by the input that it really had, so rounding cannot add up. The
            # tolerance of a sum suits terms near 1, and grows with them.
            scale = float(np.nan_to_num(abs(found[-1].astype(np.float64)), posinf=0).max(initial=1))
            within = dataclasses.replace(
                sample.tolerance, absolute=sample.tolerance.absolute * scale
            )
            arrays = (found[-1], *sample.arrays[1:])
            sample = dataclasses.replace(sample, arrays=arrays, tolerance=within)

    _with_first(filter(can_repeat, claims.any_program()), check)


def _one_buffer_as_two_inputs(claims: _Claims) -> None:
    """Check that the same buffer can be passed twice in one call."""

    def check(sample: Sample) -> None:
        first, *others = sample.arrays
        if others and describe(first) == describe(others[0]) and not sample.program.constant:
            sample = dataclasses.replace(sample, arrays=(first, first, *others[1:]))
        else:
            doubled = side_by_side([sample.program] * 2)
            sample = dataclasses.replace(sample, program=doubled, arrays=sample.arrays * 2)
        buffers = {id(array): claims.device.upload(array) for array in sample.arrays}
        inputs = [buffers[id(array)] for array in sample.arrays]
        _Subject(claims.device, sample).call(sample, "the result", inputs)

    _with_first(claims.any_program(), check)


def _unused_and_empty_inputs(claims: _Claims) -> None:
    """Check that a program can have an input that it never reads, and one with no elements."""

    def check(sample: Sample) -> None:
        unused = (np.zeros((0, 3), sample.arrays[0].dtype), sample.varied(1).arrays[0])
        program = side_by_side([trace(lambda *_: [], *unused), sample.program])
        sample = dataclasses.replace(sample, program=program, arrays=unused + sample.arrays)
        _Subject(claims.device, sample).call(sample, "the result")

    _with_first(claims.any_program(), check)


def _constant_inputs_may_change(claims: _Claims) -> None:
    """Check that a device which prepares a constant input notices when it gets another buffer.

    Each op that has weights is checked, since a device may prepare them in its own way for each.
    """

    def as_variables(sample: Sample) -> Sample:
        """Make the weights constant but not known, as a variable that is only read is."""
        return sample.with_constants(sample.program.constant or [1], known=False)

    def check(sample: Sample) -> None:
        subject = _Subject(claims.device, sample)
        # Each call's buffers are freed before the next, so a new one may have an old one's address.
        for shift in range(4):
            subject.call(sample.varied(shift), "with another buffer for a constant input")

    by_op: dict[str, list[Sample]] = {}
    for sample in claims.plain:
        if len(sample.arrays) > 1:
            by_op.setdefault(sample.topic, []).append(sample)
    # Every product is checked, and one op stands for each of the other families.
    kinds = {
        op if PROGRAM_OPS[op].family == "contraction" else PROGRAM_OPS[op].family: op
        for op in reversed(by_op)
    }
    _with_each((map(as_variables, by_op[op]) for op in kinds.values()), check)


def _donation(device: Device, sample: Sample) -> None:
    """Check a sample with its first input donated, over two calls."""
    subject = _Subject(device, sample, donated=[0])
    first, *kept = subject.upload(sample)
    outputs = subject.call(sample, "the result", [first, *kept])
    other = dataclasses.replace(sample, arrays=(sample.varied(1).arrays[0], *sample.arrays[1:]))
    subject.call(other, "a second call", [device.upload(other.arrays[0]), *kept])
    _compare(map(device.download, outputs), sample, "the first result, after the second call")


def _a_donated_input_read_late(claims: _Claims) -> None:
    """Check that a donated input is not overwritten before its last reader has run."""
    _with_first(claims.any_program(), functools.partial(_donation, claims.device))


def _a_donated_input_read_transposed(claims: _Claims) -> None:
    """Check that a donated input is not overwritten while it is read in another order."""
    samples = claims.traced(lambda x, y: [x.transpose([1, 0]) + y, x[::-1] + x], _SQUARE, _SQUARE)
    _with_first(samples, functools.partial(_donation, claims.device))


def _a_donated_scatter(claims: _Claims) -> None:
    """Check a scatter into a donated table, alone and beside another reader of that table."""
    functions: list[Traced] = [
        lambda x, at, rows: [p.scatter(x, at, rows, "add")],
        lambda x, at, rows: [p.scatter(x, at, rows), p.gather(x, at)],
    ]
    indices = np.array([3, 36, 3, -1, 37], np.int32)
    groups = (claims.traced(function, _SQUARE, indices, (5, 37)) for function in functions)
    _with_each(groups, functools.partial(_donation, claims.device))


def _a_call_that_raises_keeps_donated_inputs(claims: _Claims) -> None:
    """Check that a donated input is unchanged after a call that runs out of memory late.

    The program could overwrite the input at its first node, and then has a result that is larger
    than the device. Only a small device is checked, since that result must be cheap to compute.
    """
    device, capacity = claims.device, claims.device.memory_bytes
    if capacity is None or capacity > _MAX_MEMORY_TO_FILL:
        raise Declined("only a device with little `memory_bytes` can be made to raise")

    def check(sample: Sample) -> None:
        dtype = sample.arrays[0].dtype
        side = math.isqrt(capacity // dtype.itemsize) + 1
        lines = (np.ones((side, 1), dtype), np.ones((1, side), dtype))
        program = side_by_side([sample.program, trace(p.add, *lines)])
        sample = dataclasses.replace(sample, program=program, arrays=sample.arrays + lines)
        buffers = [device.upload(array) for array in sample.arrays]
        try:
            _Subject(device, sample, donated=[0]).run(buffers)
        except (MemoryError, ResourceExhaustedError):
            return expect(device.download(buffers[0]), sample.arrays[0], "after the call raised")
        raise Declined("it did not run out of memory")

    _with_first(itertools.islice(claims.any_program(), 1), check)


_VIEWS: list[Callable[[Array], Array]] = [
    p.copy,
    lambda x: x.reshape([x.size]),
    lambda x: x.transpose([1, 0]),
    lambda x: x[1:],
    lambda x: x.broadcast_to([2, *x.shape]),
]


def _lent_outputs_share_no_memory(claims: _Claims) -> None:
    """Check that outputs have memory of their own, even for ops that could return a view."""
    device = claims.device
    views = [view for view in _VIEWS if any(claims.traced(view, _SQUARE))]

    def of_input(x: Array) -> list[Array]:
        return [view(x) for view in views]

    def of_input_and_result(x: Array) -> list[Array]:
        total: Array = x + x
        return [total, *of_input(x), *of_input(total)]

    def check(sample: Sample) -> None:
        subject, sources = _Subject(device, sample), [array.copy() for array in sample.arrays]
        for source in sources:
            source.flags.writeable = False
        borrowed = [device.borrow(source) for source in sources]
        outputs = subject.call(sample, "with borrowed, read-only inputs", borrowed)
        lent = [device.lend(buffer) for buffer in outputs]
        if any(np.shares_memory(x, y) for x, y in itertools.combinations([*sources, *lent], 2)):
            raise Broken("an output shares memory with an input, or with another output")

        del outputs
        device.release_memory()
        subject.call(sample.varied(1), "after release_memory")
        _compare(lent, sample, "a lent array, after its buffer was dropped")

    functions = [of_input_and_result, of_input] if views else []
    samples = (sample for function in functions for sample in claims.traced(function, _SQUARE))
    _with_first(itertools.chain(samples, claims.any_program()), check)


def _programs_run_from_several_threads(claims: _Claims) -> None:
    """Check that different programs can run on the device from several threads at once."""

    def work(subject: _Subject) -> None:
        for _ in range(3):
            subject.call(subject.sample, "while other threads use the device")

    def check(sample: Sample) -> None:
        subjects = [_Subject(claims.device, sample.varied(shift)) for shift in range(3)]
        with ThreadPoolExecutor(len(subjects)) as pool:
            list(pool.map(work, subjects))

    _with_first(claims.any_program(), check)


def _profile_gives_the_outputs(claims: _Claims) -> None:
    """Check that `profile` gives the same outputs as a call, with times that make sense."""

    def check(sample: Sample) -> None:
        subject = _Subject(claims.device, sample)
        if not isinstance(subject.compiled, Executable):
            raise Declined("it compiles to plain functions")
        with may_decline():
            outputs, kernels = subject.compiled.profile(*subject.upload(sample))
        _compare(map(claims.device.download, outputs), sample, "the result")
        positions = range(len(subject.program.nodes))
        is_missing = not kernels and len(positions) > 1  # A single node may be only a view.
        if is_missing or any(k.seconds < 0 or set(k.nodes).difference(positions) for k in kernels):
            raise Broken(f"these cannot be the times of {len(positions)} nodes: {kernels}")

    _with_first(itertools.islice(claims.any_program(), 1), check)


_CHECKS = (
    _refusals_give_a_reason,
    _outputs_serve_as_inputs,
    _one_buffer_as_two_inputs,
    _unused_and_empty_inputs,
    _constant_inputs_may_change,
    _a_donated_input_read_late,
    _a_donated_input_read_transposed,
    _a_donated_scatter,
    _a_call_that_raises_keeps_donated_inputs,
    _lent_outputs_share_no_memory,
    _programs_run_from_several_threads,
    _profile_gives_the_outputs,
)
