"""The conformance suite bites: each fault here is one that real backends have had."""

import dataclasses

import numpy as np
import pytest

from tensorspan import testing
from tensorspan_numpy.device import NumpyDevice
from tensorspan_numpy.kernels import BUILDERS


class Planted(NumpyDevice):
    """Runs node by node. For `op`, it calls `fault(right_kernel, *operands, **attributes)`."""

    takes_sizes = False

    def __init__(self, op=None, fault=None):
        self.op, self.fault = op, fault

    def compute(self, node, operands):
        kernel = BUILDERS[node.op].build(node)
        with np.errstate(all="ignore"):
            if node.op == self.op:
                return np.array(self.fault(kernel, *operands, **node.attrs))
            return np.array(kernel(*operands))

    def compile(self, program):
        def run(*inputs):
            values = dict(zip(program.inputs, inputs, strict=True))
            for node in program.nodes:
                values[node.output] = self.compute(node, [values[x] for x in node.inputs])
            return [values[output] for output in program.outputs]

        return run


def missed_tile_tail(right, a, b):
    a = a.copy()
    if a.shape[-1] > 16:
        a[..., a.shape[-1] // 16 * 16 :] = 0
    return right(a, b)


def missed_vector_tail(right, x):
    result = np.array(right(x))
    if x.size > 4:
        result.reshape(-1)[x.size // 4 * 4 :] = 0
    return result


def short_mantissa(right, a, b):
    if a.dtype == np.float32:
        a = (a.view(np.uint32) & 0xFFFFE000).view(np.float32)
    return right(a, b)


def accumulator_cleared_for_the_first_channel_only(right, x, filters, **attrs):
    return right(x, filters).cumsum(3, x.dtype)


def one_work_group_only(right, x, axes):
    return right(x) if x.size < 30_000 else x[:1024].max(keepdims=True)


def scatter_that_loses_duplicates(right, x, indices, rows, combine):
    _, first = np.unique(indices, return_index=True)
    return right(x, indices[first], rows[first])


def sum_in_float16(right, x, axes):
    if x.dtype != np.float16 or len(axes) > 1:
        return right(x)
    return np.take(np.cumsum(x, axes[0], np.float16), [-1], axes[0])


def through_float32(right, *operands, **attrs):
    result = right(*operands)
    return result.astype(np.float32).astype(result.dtype)


def softmax_without_the_shift(right, x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def last_of_equal_maxima(right, x, axis):
    return x.shape[axis] - 1 - right(np.flip(x, axis))


def reversed_ascending_sort(right, x, descending):
    order = x.argsort(kind="stable").astype(np.int32)
    return order[..., ::-1] if descending else order


KERNEL_FAULTS = {
    "maximum drops NaN": ("maximum", lambda right, x, y: np.fmax(x, y)),
    "division floors": ("div", lambda right, x, y: x // y if x.dtype.kind == "i" else right(x, y)),
    "floor division truncates": ("floor_div", lambda right, x, y: (x - np.fmod(x, y)) // y),
    "the remainder has the divisor's sign": ("rem", lambda right, x, y: x % y),
    "a half rounds up": ("rint", lambda right, x: np.floor(x + 0.5)),
    "expm1 cancels": ("expm1", lambda right, x: np.exp(x) - 1),
    "log1p cancels": ("log1p", lambda right, x: np.log(1 + x)),
    "tanh overflows": ("tanh", lambda right, x: np.expm1(2 * x) / (np.exp(2 * x) + 1)),
    "pow has no negative base": ("pow", lambda right, x, y: right(abs(x), y)),
    "a shift count wraps": ("shift_left", lambda right, x, y: x << (y & (8 * x.itemsize - 1))),
    "a cast does not saturate": ("cast", lambda right, x, dtype: x.astype(dtype)),
    "select multiplies": ("select", lambda right, c, y, z: c * y + ~c * z),
    "less_equal is not greater": ("less_equal", lambda right, x, y: ~(x > y)),
    "64 bits go through float32": ("add", through_float32),
    "a vector's tail is missed": ("neg", missed_vector_tail),
    "a tile's tail is missed": ("matmul", missed_tile_tail),
    "matmul uses TF32": ("matmul", short_mantissa),
    "an accumulator is not cleared": ("conv2d", accumulator_cleared_for_the_first_channel_only),
    "filters are flipped": ("conv2d", lambda right, x, y, **attrs: right(x, y[::-1, ::-1])),
    "a maximum starts at 0": ("reduce_max", lambda right, x, axes: np.maximum(right(x), False)),
    "partial maxima are not merged": ("reduce_max", one_work_group_only),
    "float16 accumulates in float16": ("reduce_sum", sum_in_float16),
    "softmax overflows": ("softmax", softmax_without_the_shift),
    "argmax takes the last of a tie": ("argmax", last_of_equal_maxima),
    "a descending sort is unstable": ("argsort", reversed_ascending_sort),
    "a negative index wraps": ("gather", lambda right, x, y, axis: x.take(y % x.shape[axis], axis)),
    "an index is cut to 32 bits": ("gather", lambda right, x, y, axis: right(x, y.astype("i4"))),
    "scatter loses duplicates": ("scatter", scatter_that_loses_duplicates),
    "padding is always 0": ("pad", lambda right, x, y, **attrs: right(x, np.zeros_like(y))),
    "a sum widens its dtype": ("cumsum", lambda right, x, axis: x.cumsum(axis)),
    "a scalar comes back as a vector": ("abs", lambda right, x: np.atleast_1d(right(x))),
    "an input is overwritten": ("exp", lambda right, x: np.exp(x, out=x)),
    "a kernel raises": ("transpose", lambda right, x, axes: right(x) if x.ndim < 5 else 1 / 0),
}


@pytest.mark.parametrize(("op", "fault"), KERNEL_FAULTS.values(), ids=KERNEL_FAULTS)
def test_a_wrong_kernel_is_caught_and_no_other_op_is_blamed(op, fault):
    report = testing.check_device(Planted(op, fault), ["sqrt", op, "sub"])
    assert {result.topic for result in report.failed} == {op}


class ReusesItsOutputs(Planted):
    def compile(self, program):
        run = super().compile(program)
        outputs = [np.empty(value.shape, value.dtype) for value in program.outputs]

        def into_the_same_buffers(*inputs):
            for output, result in zip(outputs, run(*inputs), strict=True):
                output[...] = result
            return outputs

        return into_the_same_buffers


class UploadsWithoutCopying(Planted):
    def upload(self, array):
        return array


class IgnoresStrides(Planted):
    def upload(self, array):
        return array.ravel("K").reshape(array.shape).copy()


class ReturnsViews(Planted):
    def compute(self, node, operands):
        if node.op == "reshape":
            return operands[0].reshape(node.output.shape)
        return super().compute(node, operands)


class KeepsConstantsForGood(Planted):
    def compile(self, program):
        run, kept = super().compile(program), {}
        return lambda *inputs: run(
            *(kept.setdefault(i, x) if i in program.constant else x for i, x in enumerate(inputs))
        )


class OverwritesADonatedInputTooSoon(Planted):
    def compile(self, program):
        self.donated = [program.inputs[position] for position in program.donated]
        return super().compile(program)

    def compute(self, node, operands):
        if node.op == "add" and node.inputs[0] in self.donated:
            return np.add(*operands, out=operands[0])
        return super().compute(node, operands)


class GivesNoReason(Planted):
    def supports(self, node):
        return super().supports(node) is True


class FusesWithoutWrapping(Planted):
    """Keeps narrow integers in wide registers until it stores them."""

    def compile(self, program):
        self.stored = program.outputs
        return super().compile(program)

    def compute(self, node, operands):
        if node.output.dtype != np.int8:
            return super().compute(node, operands)
        wide = [x.astype(np.int32) if x.dtype == np.int8 else x for x in operands]
        result = super().compute(node, wide)
        return result.astype(np.int8) if node.output in self.stored else result


class FusesAnOpOverItsPadding(Planted):
    """Pads first, and applies the elementwise op that came before to the padding too."""

    def compile(self, program):
        sums = {node.output: node for node in program.nodes if node.op == "add"}

        def refilled(node):
            if node.op == "pad" and node.inputs[0] in sums:
                addend = sums[node.inputs[0]].inputs[1]
                if not addend.shape:
                    return dataclasses.replace(node, inputs=(node.inputs[0], addend))
            return node

        nodes = tuple(map(refilled, program.nodes))
        return super().compile(dataclasses.replace(program, nodes=nodes))


@pytest.mark.parametrize(
    ("device", "topic", "complaint"),
    [
        (ReusesItsOutputs, "add", "a later call rewrote an output"),
        (UploadsWithoutCopying, "contract", "after the uploaded array was changed"),
        (IgnoresStrides, "contract", "with strides"),
        (ReturnsViews, "contract", "shares memory"),
        (KeepsConstantsForGood, "contract", "another buffer for a constant input"),
        (OverwritesADonatedInputTooSoon, "contract", "a donated input read late"),
        (GivesNoReason, "contract", "not True or a reason"),
        (FusesWithoutWrapping, "fusion", "integers wrap at each node in int8"),
        (FusesAnOpOverItsPadding, "fusion", "padding between other ops"),
    ],
)
def test_a_fault_that_spans_ops_is_caught(device, topic, complaint):
    with pytest.raises(AssertionError, match=complaint):
        testing.assert_conforms(device(), [topic])


def test_the_device_that_faults_are_planted_in_is_sound():
    report = testing.check_device(Planted())
    assert report.ok, str(report)


def test_a_wrong_element_is_shown_with_its_operands():
    report = testing.check_device(Planted(*KERNEL_FAULTS["maximum drops NaN"]), ["maximum"])
    assert "is 0.0, and should be nan (operands: nan, 0.0)" in str(report.failed[0])


def test_a_fault_that_needs_company_is_still_a_failure():
    class FailsOnLongPrograms(Planted):
        def compile(self, program):
            assert len(program.nodes) < 20, "too many arguments"
            return super().compile(program)

    report = testing.check_device(FailsOnLongPrograms(), ["add"])
    assert "only beside other ops" in report.failed[0].detail
