"""Gradients through imported Switch/Merge loops, against those that TensorFlow computed."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts

FOLDER = Path(__file__).with_name("old_loops")


@pytest.mark.parametrize("name", ["recurrent", "nested", "branching"])
def test_gradients_are_tensorflows(name):
    graph = ts.load_graph(FOLDER / "graph.pb")
    y, *xs = (graph.get_tensor_by_name(f"{x}:0") for x in (name, "x", "w"))
    expected = json.loads((FOLDER / "gradients.json").read_text())[name]
    with graph.as_default(), ts.Session(devices=["numpy"]) as session:
        before = session.run(y)
        ts.gradients(graph.get_tensor_by_name("nested:0"), xs)  # This replaces a loop first.
        after, *found = session.run([y, *ts.gradients(y, xs), *ts.gradients(y, xs)])
    assert after == pytest.approx(before)
    for ours, theirs in zip(found, expected * 2, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


def test_the_files_own_gradient_survives_a_new_one():
    graph = ts.load_graph(FOLDER / "graph.pb")
    with graph.as_default(), ts.Session(devices=["numpy"]) as session:
        (new,) = ts.gradients(*map(graph.get_tensor_by_name, ["branching:0", "w:0"]))
        np.testing.assert_allclose(*session.run([new, "saved_gradient:0"]), 1e-5, 1e-6)


def test_a_rebuilt_loop_is_exported():
    graph = ts.load_graph(FOLDER / "graph.pb")
    with graph.as_default():
        (slope,) = ts.gradients(*map(graph.get_tensor_by_name, ["recurrent:0", "w:0"]))
    (again,) = ts.import_graph_def(graph.as_graph_def(), return_elements=[slope.name])
    expected = json.loads((FOLDER / "gradients.json").read_text())["recurrent"][1]
    np.testing.assert_allclose(ts.Session(devices=["numpy"]).run(again), expected, 1e-5, 1e-6)
