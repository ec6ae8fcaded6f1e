"""Graphs that TensorFlow built, of ops that only imported graphs hold, against its answers."""

import base64
import json
import lzma

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.graph.registry import lookup
from tests.recorded import probe
from tests.recorded.record_imported import PATH, unpacked

RECORDED = json.loads(lzma.decompress(PATH.read_bytes()))
LINES = {probe.key(line): line for line in probe.lines("imported")}


def assert_same(got, wanted):
    got = np.asarray(got, object if isinstance(got, bytes) else None)
    if wanted.dtype.kind in "fc":
        tolerance = 2e-5 if np.finfo(wanted.dtype).bits == 32 else 1e-10
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_as_recorded(key, device, exported_again=False):
    facts = RECORDED[key]
    graph_def = ts.GraphDef.FromString(base64.b64decode(facts["graph"]))
    if exported_again:
        with ts.Graph().as_default() as first:
            ts.import_graph_def(graph_def, name="")
        graph_def = first.as_graph_def()
    ts.import_graph_def(graph_def, name="")
    graph = ts.get_default_graph()
    feeds = {name: unpacked(*value) for name, value in facts["feeds"].items()}
    with ts.Session(devices=[device], fallback=False) as session:
        session.run([x for x in graph.get_operations() if x.name == "init_all_tables"])
        if LINES[key].startswith("!"):
            with pytest.raises(ts.errors.InvalidArgumentError):
                session.run(list(facts["outputs"]), feeds)
            return
        outputs = list(map(graph.get_tensor_by_name, facts["outputs"]))
        for output, value in zip(outputs, session.run(outputs, feeds), strict=True):
            assert output.shape.is_compatible_with(np.shape(value))
            assert_same(value, unpacked(*facts["outputs"][output.name]))
        if facts["gradients"]:
            total = ts.add_n([probe.weighted_sum(ts, y) for y in outputs])
            grads = ts.gradients(total, list(map(graph.get_tensor_by_name, facts["gradients"])))
            values = session.run(list(map(ts.convert_to_tensor, grads)), feeds)
            for value, wanted in zip(values, facts["gradients"].values(), strict=True):
                # The weights of the sum are cosines in float32, whatever the gradient's dtype.
                np.testing.assert_allclose(value, unpacked(*wanted), 2e-5, 2e-5, strict=True)


@pytest.mark.parametrize("key", LINES)
def test_on_numpy_after_exporting_again(key):
    assert_as_recorded(key, "numpy", exported_again=True)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["opencl"], indirect=True)
@pytest.mark.parametrize("key", LINES)
def test_on_opencl(key, device):
    assert_as_recorded(key, device)


def test_a_variable_of_strings_can_be_gathered(start):
    names = ts.Variable(["ant", "bee"], use_resource=True)
    rows = lookup("ResourceGather")(dtype=ts.string)(names.handle, [[1, 0]])
    assert start().run(rows).tolist() == [[b"bee", b"ant"]]


def test_what_cannot_be_done_on_the_host_is_refused(start):
    with pytest.raises(ts.errors.UnimplementedError, match="cannot compute with strings"):
        start().run(ts.scatter_nd([[0], [0]], ["a", "b"], [1]))
    x = ts.placeholder(ts.float32, [4])
    with pytest.raises(ts.errors.NoGradientError, match="ComplexAbs"):
        ts.gradients(lookup("ComplexAbs")()(lookup("RFFT")()(x, [4])) + x[:3], x)


def test_an_unknown_ops_named_outputs_get_no_recorded_shapes():
    """The function names only the second output, so the first shape must not be taken for its."""
    with pytest.warns(UserWarning, match="Mystery"):
        ts.Graph.parse_from_string("""
            node { name: "call" op: "f" }
            library { function {
              signature { name: "f" output_arg { name: "y" type: DT_FLOAT } }
              node_def { name: "m" op: "Mystery" attr { key: "_output_shapes" value { list {
                shape { dim { size: 2 } } shape { dim { size: 2 } dim { size: 2 } } } } } }
              node_def { name: "y" op: "MatMul" input: ["m:second:0", "m:second:0"] }
              ret { key: "y" value: "y:product:0" } } }
        """)
