"""`tensorspan compare` and `ts.compare`, with faults planted in a fake device."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.tools.differences import largest_error


def deep_model():
    """More than 100 ops, of which one is a `maximum`."""
    generator, x = np.random.default_rng(0), ts.placeholder(ts.float32, [None, 6], name="x")
    for i in range(30):
        x += ts.tanh(x @ generator.normal(0, 0.2, (6, 6)).astype("f")) * 0.5
        if i == 17:
            x = ts.maximum(ts.sin(x, name="sine"), -0.1, name="planted")
    return ts.identity(x, name="y")


def wrong_maximum(program, node, result):
    return result + 0.1 if node.op == "maximum" else result


def wrong_when_fused(program, node, result):
    sines = {other.output for other in program.nodes if other.op == "sin"}
    return wrong_maximum(program, node, result) if sines & set(node.inputs) else result


def crashing_maximum(program, node, result):
    return 1 // 0 if node.op == "maximum" else result


def test_devices_that_agree(command, saved):
    ts.nn.softmax(ts.placeholder(ts.float32, [None, None], name="x"))
    report = command.json("compare", saved())
    assert (report["ok"], report["baseline"]) == (True, "reference:0")
    assert report["random_inputs"] == {"x": [1, 32]}
    assert {x["device"]: (x["status"], x["fallbacks"]) for x in report["results"]} == {
        device.name: ("ok", 0) for device in ts.list_devices()
    }


@pytest.mark.parametrize(
    ("fault", "status", "ops"),
    [
        (wrong_maximum, "mismatch", ["planted"]),
        (wrong_when_fused, "mismatch", ["sine", "planted"]),
        (crashing_maximum, "failed", ["planted"]),
    ],
)
def test_a_planted_fault_is_named_and_reproduced(
    command, saved, fakes, tmp_path, fault, status, ops
):
    fakes.add(spoil=fault)
    deep_model()
    model, repro = saved(), tmp_path / "repro"
    assert sum(command.json("inspect", model)["ops"].values()) > 150
    for path in (model, repro):
        (result,) = command.json("compare", path, "-d", "fake", "--repro", repro, status=1)[
            "results"
        ]
        culprit = result["culprit"]
        assert (result["status"], culprit["op"], culprit["ops"]) == (status, "planted", ops)
        assert (culprit["inputs"], culprit["output"]) == (
            ["float32[1, 6]", "float32[]"],
            "float32[1, 6]",
        )
    kept = command.json("inspect", repro / "graph.pb")["ops"]
    assert sum(kept.values()) - kept["Placeholder"] <= 3
    assert command("compare", repro, "-d", "numpy") == 0
    assert command("compare", repro, "-d", "fake") == 1
    assert "fake:0: " in command.out and "'planted' (Maximum" in command.out


def test_a_reproducer_replaces_no_file_of_the_users(command, saved, tmp_path):
    deep_model()
    (tmp_path / "graph.pb").write_text("mine")
    assert command("compare", saved(), "--repro", tmp_path) == 2
    assert (tmp_path / "graph.pb").read_text() == "mine"


def test_large_work_is_judged_by_numpy(fakes):
    x = ts.placeholder(ts.float32, [200, 200])
    comparison = ts.compare(x @ x, {x: np.eye(200)})
    assert comparison.baseline == "numpy:0"
    assert [result.status for result in comparison.results] == ["ok", "skipped"]


def test_a_fallback_does_not_pass_for_support(fakes):
    fakes.add(refuses=["exp"]), fakes.add(refuses=["exp", "sin"])
    x = ts.placeholder(ts.float32, [3])
    with ts.device("numpy"):
        y = ts.sin(ts.exp(x))
    partly, not_at_all = ts.compare(y, {x: [1, 2, 3]}, devices="gpu").results
    assert (partly.status, partly.ops, partly.fallbacks) == ("ok", 1, 1)
    assert (not_at_all.status, not_at_all.run_seconds) == ("unused", None)


@pytest.mark.parametrize("fed", [[-1.0, -2.0], [0.0, 0.0], []], ids=["NaN", "infinite", "empty"])
def test_a_baseline_without_finite_numbers_shows_nothing(command, saved, tmp_path, fed):
    ts.log(ts.placeholder(ts.float32, [None]))
    np.save(tmp_path / "x.npy", np.float32(fed))
    report = command.json("compare", saved(), "--feed", tmp_path / "x.npy", "-d", "numpy", status=2)
    assert (report["ok"], report["results"][0]["status"]) == (False, "inconclusive")
    assert "nothing was shown to agree" in command.err


def test_a_comparison_is_ok_only_if_each_result_was_put_to_a_test(fakes):
    fakes.add(refuses=["log"])
    x = ts.placeholder(ts.float32, [2])
    assert ts.compare(ts.log(x), {x: [-1, 2]}, devices="numpy").ok
    assert not ts.compare([ts.log(x), -x], {x: [-1, -2]}, devices="numpy").ok
    assert not ts.compare(ts.log(x), {x: [1, 2]}, devices="gpu").ok
    assert not ts.compare(ts.no_op(), devices="numpy").ok


def test_a_training_step_is_compared_from_one_state_which_stays_as_it_is(fakes):
    fakes.add()
    fakes.add(spoil=lambda program, node, result: result * 2 if node.op == "sub" else result)
    w = ts.Variable([1.0, 2.0])
    loss = ts.reduce_sum(w * w * ts.random_uniform([2], 1, 2))
    step = ts.train.GradientDescentOptimizer(0.1).minimize(loss)
    with ts.Session(devices="numpy") as session:
        session.run(w.initializer)
        right, wrong = ts.compare(step, devices="gpu").results
        assert session.run(w).tolist() == [1, 2]
    assert (right.status, wrong.status) == ("ok", "mismatch")


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], 0),
        ([1.0, 0.0], [1.0, np.nan], np.inf),
        ([1.0, np.nan], [1.0, 0.0], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([1.0, 1.0], [1.0], np.inf),
        ([1.0, 1e-6], [1.0, 0.0], 1e-6),
        ([2.0, 1.0, 1.0, -1e9], [1.0, 1.0, 1.0, -1e9], 0.5),
        ([2**62 + 1], [2**62], 2.0**-62),
        ([True], [False], 1),
        ([1.0] * 99_999 + [2.0], [1.0] * 100_000, 0.5),
    ],
)
def test_the_measure_of_error(actual, expected, error):
    assert largest_error(np.array(actual), np.array(expected)) == pytest.approx(
        error, abs=0, rel=1e-6
    )
