"""For each op and dtype, the conformance suite fails a device on which that one kernel is broken.

The fault is slight: only the last element of each result is wrong.
"""

import dataclasses

import numpy as np
import pytest

from tensorspan import testing
from tensorspan.backend import PROGRAM_OPS, Device, is_bool, is_float
from tensorspan.testing.programs import expanded
from tensorspan.testing.samples.sample import computed_in
from tensorspan_numpy.device import NumpyDevice
from tests.accelerator import RELU_FOLLOWS, Accelerator

KERNELS = [(op, dtype) for op in PROGRAM_OPS for dtype in computed_in(op)]


def spoilt(result):
    result = np.array(result, order="C")
    last = result.reshape(-1)[-1:]
    with np.errstate(all="ignore"):
        if is_float(result.dtype):
            last[...] = last * 1.0625 + 0.0625
        else:
            last[...] = ~last if is_bool(result.dtype) else last ^ 1
    return result


def data_dtype(node):
    return (node.output if node.op == "select" or not node.inputs else node.inputs[0]).dtype


@dataclasses.dataclass(eq=False, repr=False)
class Mutant(Device):
    """It takes every op whole, and is right but for its kernel of `op` in `dtype`."""

    op: str | None = None
    dtype: object = None
    extra_dtypes = NumpyDevice.extra_dtypes
    upload = download = staticmethod(np.array)

    def supports(self, node):
        return True

    def compile(self, program):
        numpy = NumpyDevice()
        run = numpy.compile(expanded(program, lambda node: numpy.supports(node) is True))
        broken = {x.output for x in program.nodes if (x.op, data_dtype(x)) == (self.op, self.dtype)}
        return lambda *inputs: [
            spoilt(result) if value in broken else result
            for value, result in zip(program.outputs, run(*inputs), strict=True)
        ]


class Caught(Exception):
    pass


def first_failure(device, op):
    def stop_at_a_failure(result):
        if result.status == "failed":
            raise Caught(result)

    try:
        testing.check_device(device, op, progress=stop_at_a_failure)
    except Caught as caught:
        return caught.args[0]
    return None


def assert_caught(op, dtype):
    failure = first_failure(Mutant(op, dtype), op)
    assert failure, f"a broken {op} in {dtype} passed"
    # A fault of the device's own, other than the planted one, would be no proof.
    assert (failure.topic, failure.dtype) == (op, dtype.name), failure
    assert " 1 of " in f" {failure.detail}", failure


@pytest.mark.parametrize(("op", "dtype"), KERNELS[::67], ids=str)
def test_some_broken_kernels_are_caught(op, dtype):
    assert_caught(op, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("op", PROGRAM_OPS)
def test_every_broken_kernel_is_caught(op):
    for dtype in computed_in(op):
        assert_caught(op, dtype)


@pytest.mark.parametrize("op", [*RELU_FOLLOWS, "maximum", "full"])
def test_each_broken_kernel_of_a_small_accelerator_is_caught(op):
    class Broken(Accelerator):
        def kernel(self, node):
            right = super().kernel(node)
            return (lambda *arrays: spoilt(right(*arrays))) if node.op == op else right

    assert " 1 of " in f" {first_failure(Broken(), op).detail}"
