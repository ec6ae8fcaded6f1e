"""A bool whose byte is neither 0 nor 1 is True, as in numpy. Pillow's 1-bit images hold 255."""

import numpy as np
import pytest
import safetensors.numpy

import tensorspan as ts
from tensorspan.backend import primitives as p

MASK = np.array([0, 255, 2, 1, 128], np.uint8).view(bool)
PLAIN = [0, 1, 1, 1, 1]


@pytest.mark.parametrize("make", [ts.constant, ts.convert_to_tensor, ts.Variable])
def test_in_a_graph(session, make):
    x, true = make(MASK), ts.placeholder(ts.bool, [5])
    session.run(ts.global_variables_initializer())
    fetches = [x, ts.equal(x, true), ts.logical_and(x, true), ts.logical_xor(x, ~true)]
    for result in session.run(fetches, {true: np.ones(5, bool)}):
        assert result.view(np.uint8).tolist() == PLAIN


def test_in_a_program():
    assert p.constant(MASK).known.view(np.uint8).tolist() == PLAIN


def test_in_a_safetensors_file(tmp_path):
    safetensors.numpy.save_file({"mask": MASK}, tmp_path / "other.safetensors")
    found = ts.train.load_variable(str(tmp_path / "other"), "mask")
    assert found.view(np.uint8).tolist() == PLAIN


def test_in_a_graph_file(graph):
    ts.constant(MASK, name="mask")
    graph_def = graph.as_graph_def()
    graph_def.node[0].attr["value"].tensor.tensor_content = MASK.tobytes()
    (x,) = ts.import_graph_def(graph_def, return_elements=["mask:0"])
    assert ts.Session(devices=["numpy"]).run(x).view(np.uint8).tolist() == PLAIN
