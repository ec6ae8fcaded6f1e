"""The code in the guide for backend authors, and in the examples that it points to."""

import re
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts

ROOT = Path(__file__).parents[2]
POINTS = np.float32([-100, -1, 0, 1, 100])
MISH = [0, -0.30340146, 0, 0.86509839, 100]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The toy lets numpy warn of overflow.
def test_the_guide_runs(install):
    guide = (ROOT / "docs/backends.md").read_text("utf-8")
    plugin, *scripts = re.findall(r"```py(?:thon)?\n(.*?)```", guide, re.DOTALL)
    install("toy", plugin)
    scope = {}
    for script in scripts:
        exec(script, scope)
    scope["test_conformance"]("matmul")


@pytest.mark.parametrize("name", ["torch", "onnxruntime"])
def test_an_example_backend_uses_only_the_contract(name):
    """`.ci/examples` installs each example and runs its own conformance test."""
    files = (ROOT / f"examples/{name}_backend/tensorspan_{name}").glob("*.py")
    source = "".join(path.read_text("utf-8") for path in files)
    imported = set(re.findall(r"(?:from|import) (tensorspan\b\S*)", source))
    assert imported - {"tensorspan.errors"} == {"tensorspan.backend"}


@pytest.fixture
def mish(install):
    install("mish", (ROOT / "examples/custom_op/tensorspan_mish.py").read_text("utf-8"))
    return __import__("plugin_mish").mish


def test_the_custom_op_and_its_gradient(mish, session):
    x = ts.placeholder(ts.float32, [None])
    y = mish(x)
    value, slope = session.run([y, *ts.gradients(y, x)], {x: POINTS})
    np.testing.assert_allclose(value, MISH, atol=1e-6)

    def exact(x):
        return x * np.tanh(np.logaddexp(0, x))

    points = POINTS.astype(np.float64)
    np.testing.assert_allclose(
        slope, (exact(points + 1e-6) - exact(points - 1e-6)) / 2e-6, atol=1e-6
    )


def test_a_file_may_hold_the_custom_op(mish, graph, tmp_path):
    mish(ts.placeholder(ts.float32, name="x"), name="y")
    path = tmp_path / "mish.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    with ts.Session(graph=ts.load_graph(path), devices=["numpy"]) as session:
        np.testing.assert_allclose(session.run("y:0", {"x:0": POINTS}), MISH, atol=1e-6)
