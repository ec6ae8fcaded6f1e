"""Every op against TensorFlow's own definition of it, so that no attribute is lost unnoticed."""

import json

import numpy as np
import pytest

import tensorspan as ts
import tensorspan._engine.formats
from tensorspan._engine.graph.registry import registered
from tests.recorded import record_attributes

TENSORFLOW = record_attributes.read()
# TensorFlow's defaults that are spelled in another way here.
SPELLINGS = {("bad_indices_policy", '""'): None}


def test_the_table_has_every_op():
    ours = {name for name, op in registered().items() if op.__module__.startswith("tensorspan.")}
    missing = (ours & record_attributes.op_names()) - TENSORFLOW.keys()
    assert not missing, "record the table again; see record_attributes.py"


def test_every_attribute_is_declared_or_inert():
    unknown = [
        f"{name}.{attribute}"
        for name, attributes in TENSORFLOW.items()
        for attribute in attributes
        if not registered()[name].knows_attribute(attribute)
    ]
    assert not unknown


def test_defaults_are_tensorflows():
    for name, attributes in TENSORFLOW.items():
        op = registered()[name]
        for attribute in filter(attributes.get, op._attribute_types):
            text, ours = attributes[attribute], getattr(op, attribute)
            ours = list(ours) if isinstance(ours, tuple) else getattr(ours, "name", ours)
            assert ours == SPELLINGS.get((attribute, text), json.loads(text)), (name, attribute)


# The second pair is outside the matrix, though its place in the flat matrix is not.
COORDINATES = np.int32([[-1, 0], [0, 2], [1, 1]])
MATRIX, UPDATES = np.float32([[1, 2], [3, 4]]), np.float32([10, 20, 30])


@pytest.mark.parametrize(
    ("function", "operands", "wanted", "of_last_float"),
    [
        (ts.gather_nd, lambda at: [MATRIX, at], [0, 0, 4], [[0, 0], [0, 1]]),
        (ts.gather_nd, lambda at: [MATRIX, at[:, 1:]], [[1, 2], [0, 0], [3, 4]], [[1, 1], [1, 1]]),
        (ts.scatter_nd, lambda at: [at, UPDATES, [2, 2]], [[0, 0], [0, 30]], [0, 0, 1]),
        (ts.tensor_scatter_update, lambda at: [MATRIX, at, UPDATES], [[1, 2], [3, 30]], [0, 0, 1]),
        (ts.tensor_scatter_add, lambda at: [MATRIX, at, UPDATES], [[1, 2], [3, 34]], [0, 0, 1]),
        (ts.tensor_scatter_sub, lambda at: [MATRIX, at, UPDATES], [[1, 2], [3, -26]], [0, 0, -1]),
    ],
)
def test_bad_indices_policy(session, function, operands, wanted, of_last_float):
    at = ts.placeholder(ts.int32, [3, 2])
    inputs = [ts.convert_to_tensor(x) for x in operands(at)]
    y = function(*inputs, bad_indices_policy="IGNORE")
    grad = ts.gradients(y, [x for x in inputs if x.dtype.is_floating])[-1]
    found = session.run([y, grad], {at: COORDINATES})
    assert [x.tolist() for x in found] == [wanted, of_last_float]
    with pytest.raises(ts.errors.InvalidArgumentError, match="outside the shape"):
        session.run(function(*inputs, bad_indices_policy="ERROR"), {at: COORDINATES})
    with pytest.raises(ValueError, match="bad_indices_policy"):
        function(*inputs, bad_indices_policy="ignore")


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(
    ("kind", "corner"), [("Update", 30), ("Add", 34), ("Sub", -26), ("Max", 30), ("Min", 4)]
)
def test_a_variable_ignores_bad_indices(kind, corner, use_resource):
    variable = ts.Variable(MATRIX, use_resource=use_resource)
    op = registered()[f"ScatterNd{kind}"](bad_indices_policy="IGNORE")
    with ts.Session(devices=["numpy"]) as session:
        session.run(variable.initializer)
        found = session.run(op.written(variable, COORDINATES, UPDATES))
    assert found.tolist() == [[1, 2], [3, corner]]


def test_a_file_holds_bad_indices_policy_only_where_it_was_set(graph):
    ts.gather_nd(MATRIX, [[0]], name="plain")
    ts.gather_nd(MATRIX, [[0]], name="lenient", bad_indices_policy="IGNORE")
    nodes = graph.as_graph_def().node
    assert [node.name for node in nodes if "bad_indices_policy" in node.attr] == ["lenient"]
