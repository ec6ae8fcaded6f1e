"""Our own backends, under the suite that a third party's takes."""

import unittest

import pytest

from tensorspan import errors, testing
from tensorspan.backend import PROGRAM_OPS
from tensorspan.backend.discovery import devices_of
from tensorspan.testing.samples import plain_samples_of, samples_of

PRIMITIVES = [name for name, op in PROGRAM_OPS.items() if op.definition is None]


def declined(report):
    """The declined checks, but for the one that needs a device with little memory."""
    return [result for result in report.declined if "little `memory_bytes`" not in result.detail]


@pytest.mark.parametrize("topic", testing.TOPICS)
def test_numpy_conforms(topic):
    report = testing.check_device("numpy", [topic])
    assert not report.failed, str(report)
    assert not declined(report) or PROGRAM_OPS[topic].definition


def test_the_reference_takes_every_primitive_and_keeps_the_contract():
    report = testing.check_device("reference", [*PRIMITIVES, "contract"], sample=3)
    assert report.ok, str(report)
    assert not declined(report)


@pytest.mark.slow
def test_opencl_conforms_on_a_sample():
    if not devices_of("opencl"):
        pytest.skip("there is no OpenCL driver")
    report = testing.check_device("opencl", sample=2)
    assert report.ok, str(report)
    assert {result.topic for result in report.passed} >= set(PRIMITIVES)


@pytest.mark.parametrize("op", PROGRAM_OPS)
def test_every_op_has_samples_in_each_of_its_dtypes(op):
    assert {node.op for sample in samples_of(op) for node in sample.program.nodes} == {op}
    assert {sample.dtype for sample in plain_samples_of(op)} >= set(PROGRAM_OPS[op].dtypes)


def test_a_declined_composite_is_not_a_pass():
    report = testing.check_device("reference", ["conv2d"])
    assert report.declined
    assert not report.passed
    assert not report.ok
    with pytest.raises(unittest.SkipTest, match="no kernel for conv2d"):
        testing.assert_conforms("reference", ["conv2d"])


def test_sampling_is_bounded_and_follows_the_seed():
    def checks(seed):
        report = testing.check_device("numpy", ["add"], sample=4, seed=seed)
        return [result.check for result in report.results]

    assert len(checks(0)) == 4
    assert checks(0) == checks(0) != checks(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"topics": ["Add"]}, "not among the topics"), ({"sample": 0}, "1 or more")],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(errors.InvalidValueError, match=message):
        testing.check_device("numpy", **arguments)
