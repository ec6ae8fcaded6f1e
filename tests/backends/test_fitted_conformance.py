"""The conformance suite fits itself to what a device claims, and says what it could not check."""

import numpy as np
import pytest

from tensorspan import errors, testing
from tensorspan.backend import KernelDevice
from tensorspan.cli import main
from tests.accelerator import RELU_FOLLOWS, Accelerator

CLAIMED = [*RELU_FOLLOWS, "maximum", "full"]
MIB = 2**20


def checks(results):
    return {result.check for result in results}


def test_a_small_accelerator_passes_in_each_op_that_it_claims():
    device = Accelerator(memory_bytes=MIB)
    report = testing.check_device(device, [*CLAIMED, "fusion", "contract"])
    assert report.ok, str(report)
    assert {result.topic for result in report.passed} == {*CLAIMED, "fusion", "contract"}
    assert not report.unexercised
    assert checks(report.passed) >= {
        "round trips of float16",
        "outputs serve as inputs",
        "constant inputs may change",
        "a donated input read late",
        "a call that raises keeps donated inputs",
        "lent outputs share no memory",
        "programs run from several threads",
        "conv2d and a bias and relu in float16 with the constant inputs [1, 2]",
    }


def test_a_device_without_float32_gets_the_hard_cases_in_its_own_dtype():
    report = testing.check_device(Accelerator(), "matmul")
    assert any("float16[131, 19], float16[19, 259]" in check for check in checks(report.passed))


class OnlyConvolves(Accelerator):
    def supports(self, node):
        return super().supports(node) if node.op == "conv2d" else "it has only conv2d"


def test_the_contract_is_checked_with_a_single_op():
    report = testing.check_device(OnlyConvolves(), "contract")
    assert report.ok, str(report)
    assert {check for check in checks(report.declined) if "round trips" not in check} == {
        "a donated input read transposed",
        "a donated scatter",
        "a call that raises keeps donated inputs",
        "profile gives the outputs",
    }


@pytest.mark.parametrize("op", RELU_FOLLOWS)
def test_weights_that_are_prepared_once_and_for_all_are_caught(op):
    class Stale(Accelerator):
        def kernel(self, node):
            right, kept = super().kernel(node), {}
            if node.op != op or not node.inputs[1].is_constant:
                return right
            return lambda x, weights: right(x, kept.setdefault("weights", weights))

    report = testing.check_device(Stale(memory_bytes=MIB), "contract")
    assert checks(report.failed) == {"constant inputs may change"}


def test_a_donated_input_that_is_overwritten_before_memory_runs_out_is_caught():
    class Hasty(Accelerator):
        def compile(self, program):
            run = super().compile(program)

            def call(*buffers):
                try:
                    return run(*buffers)
                finally:
                    for position in program.donated:
                        buffers[position].array[...] = 0

            return call

    report = testing.check_device(Hasty(memory_bytes=MIB), "contract")
    assert checks(report.failed) == {"a call that raises keeps donated inputs"}


def test_a_known_constant_may_be_compiled_in():
    class CompilesIn(Accelerator):
        def kernel(self, node):
            right, known = super().kernel(node), [x.known for x in node.inputs]
            return lambda *arrays: right(
                *(x if value is None else value for x, value in zip(arrays, known, strict=True))
            )

    device = CompilesIn(memory_bytes=MIB)
    testing.assert_conforms(device, ["add", "maximum", "contract"])
    assert any(x.known is not None for program in device.programs for x in program.inputs)


@pytest.mark.parametrize("at_first_call", [False, True])
def test_a_declined_program_is_no_failure_and_takes_no_other_with_it(at_first_call):
    class NoMatmulAfterAll(Accelerator):
        def kernel(self, node):
            def decline(*arrays):
                raise errors.UnimplementedError("its compiler gave up")

            if node.op != "matmul":
                return super().kernel(node)
            return decline if at_first_call else decline()

    report = testing.check_device(NoMatmulAfterAll(memory_bytes=MIB), ["matmul", "add", "contract"])
    assert report.ok, str(report)
    assert {result.topic for result in report.passed} == {"add", "contract"}
    assert report.unexercised == ("matmul in float16",)
    assert "never exercised: matmul in float16" in str(report)


def test_an_op_that_is_declined_in_every_combination_is_listed(monkeypatch, capsys):
    class NeverRelu(Accelerator):
        def review(self, program):
            return {i: "not here" for i, node in enumerate(program.nodes) if node.op == "maximum"}

    monkeypatch.setattr("tensorspan.testing.suite.find_devices", lambda query: [NeverRelu()])
    assert main(["conformance", "npu", "full", "maximum", "tanh"]) == 0
    printed = capsys.readouterr().out
    assert "so not checked: tanh\n" in printed
    assert "never exercised: maximum in float16\n" in printed


def test_an_op_that_is_taken_only_before_another_is_checked_there():
    class TransposesOnlyForMatmul(KernelDevice):
        dtypes = (np.dtype("float32"),)
        kernels = {"matmul": np.matmul, "transpose": lambda x, axes: x.transpose(axes)[::-1]}  # noqa: RUF012
        upload = download = staticmethod(np.array)

        def review(self, program):
            read = {x for node in program.nodes if node.op == "matmul" for x in node.inputs}
            return {
                i: "it transposes only the operands of matmul"
                for i, node in enumerate(program.nodes)
                if node.op == "transpose" and node.output not in read
            }

    with np.errstate(all="ignore"):
        report = testing.check_device(TransposesOnlyForMatmul(), "transpose")
    assert report.failed
    assert all(result.check.endswith("before matmul") for result in report.failed)


def test_what_a_sample_leaves_out_is_listed():
    report = testing.check_device("numpy", "exp", sample=1)
    assert set(report.unexercised) == {"exp in float16", "exp in bfloat16", "exp in float64"}


def test_a_review_that_names_no_node_is_caught():
    class Confused(Accelerator):
        def review(self, program):
            return {len(program.nodes): "one too far"}

    with pytest.raises(AssertionError, match="review gave"):
        testing.assert_conforms(Confused(), "contract")
