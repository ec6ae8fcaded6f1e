"""Reading GraphDefs, as people save them and as they get them wrong."""

import gzip
import pickle

import numpy as np
import pytest
from google.protobuf import text_format
from numpy.testing import assert_array_equal

import tensorspan as ts
from tensorspan._engine.formats import open_model

TEXT = """\
node {
  name: "größe"
  op: "Neg"
  input: "x"
}
node {
  name: "x"
  op: "Const"
  device: "/gpu:7"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor {
    dtype: DT_FLOAT tensor_shape { dim { size: 3 } } float_val: 1.5 float_val: 2
  } } }
}
"""
COMMENTED = TEXT.replace("node {", "# Größe\nnode {  # a node")


def value_of(graph, name, feeds=None):
    with ts.Session(graph=graph, devices=["numpy"]) as session:
        return session.run(name, feeds)


@pytest.fixture
def load(tmp_path):
    def load(data, name="graph.pbtxt", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return ts.load_graph(tmp_path / name, **options)

    return load


SPELLINGS = {
    "clean": TEXT,
    "crlf": COMMENTED.replace("\n", "\r\n"),
    "cr": COMMENTED.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + TEXT,
    "comments": COMMENTED,
    "one line": TEXT.replace("\n", "\t"),
    "octal escapes": TEXT.replace("öß", r"\303\266\303\237"),
    "list of values": TEXT.replace("1.5 float_val: 2", "[1.5f, 2e0]"),
    "other punctuation": TEXT.replace(" {", ": <").replace("}", ">").replace('"', "'"),
}


@pytest.mark.parametrize("name", ["graph.pbtxt", "graph.pbtext", "graph.pb"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_text_graph_loads_however_it_was_saved(load, spelling, name):
    assert_array_equal(value_of(load(SPELLINGS[spelling], name), "größe:0"), [-1.5, -2, -2])


def test_parse_from_string_reads_what_str_of_a_graph_def_gives():
    again = ts.Graph.parse_from_string(str(ts.Graph.parse_from_string(TEXT).as_graph_def()))
    assert_array_equal(value_of(again, "größe:0"), [-1.5, -2, -2])


def test_devices_are_dropped_unless_kept(load):
    assert load(TEXT).get_operation_by_name("x").device == ""
    assert load(TEXT, keep_devices=True).get_operation_by_name("x").device == "/device:GPU:7"


MISSPELT_ATTRIBUTE = """
node { name: "m" op: "MatMul" input: ["x", "x"] attr { key: "transpose_B" value { b: true } } }"""
MISTAKES = [
    (TEXT.replace("input:", "inptu:"), r'pbtxt:4:3: .*no field named "inptu"'),
    (TEXT.replace("{ type: DT_FLOAT", "{ type: DT_FLAOT"), r"pbtxt:10:\d+: .*DT_FLAOT"),
    (TEXT.replace("float_val: 2", "floatval: 2"), r"pbtxt:12:\d+: .*floatval"),
    (TEXT[:-3], r"pbtxt:13:"),
    (TEXT.encode("latin-1"), "pbtxt:2: this is not UTF-8"),
    (TEXT + MISSPELT_ATTRIBUTE, "'m' .* did you mean 'transpose_b'"),
    (TEXT.replace('input: "x"', 'input: "y"'), "'größe' .* no node named 'y'"),
    (TEXT.replace('input: "x"', 'input: "x:1"'), "'x' has no output '1'"),
    (TEXT.replace('input: "x"', 'input: "größe"'), "cycle"),
    (TEXT.replace('name: "größe"', 'name: "x"'), "two nodes are named 'x'"),
    (TEXT.replace("size: 3", "size: 1"), "2 values are too many"),
    (TEXT.replace('op: "Neg"', 'op: "LogicalNot"'), "must be bool"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ts.errors.Error, match=message):
        load(text)


OTHER_KINDS = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "onnxruntime": b"\x14\0\0\0ORTM" + bytes(40),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(40),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(40),
    "gzip": gzip.compress(TEXT.encode()),
    "pickle": pickle.dumps({"weights": [1]}),
    "UTF-16": TEXT.encode("utf-16"),
    "HTML": b"\n<!DOCTYPE html><html></html>",
    "JSON": b'{"node": []}',
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_a_file_of_another_kind_is_named(load, kind):
    with pytest.raises(ts.errors.DataLossError, match=f"model.pb is .*{kind}"):
        load(OTHER_KINDS[kind], "model.pb")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("module", "ts.saved_model.load"),
        ("module/saved_model.pb", "ts.saved_model.load"),
        ("training/model-1.meta", "import_meta_graph"),
        ("training/model-1.index", "Saver"),
        ("training/checkpoint", "latest_checkpoint"),
        ("model-7.safetensors", "Saver"),
        ("training", "not a file"),
        ("absent.pb", "no such file"),
    ],
)
def test_a_related_file_gets_advice(files, name, advice):
    with pytest.raises(ts.errors.Error, match=advice):
        ts.load_graph(files / name)


def test_unknown_ops_warn_once_and_fail_only_the_runs_that_need_them(load):
    extra = """
    node { name: "a" op: "Mfcc" input: "x" attr { key: "bins" value { i: 40 } } }
    node { name: "b" op: "DecodeWav" input: "a:1" }
    node { name: "c" op: "Neg" input: "b" attr { key: "T" value { type: DT_INT32 } } }"""
    with pytest.warns(UserWarning, match="DecodeWav, Mfcc") as caught:
        graph = load(TEXT + extra)
    assert [warning.filename for warning in caught] == [__file__]
    assert value_of(graph, "c:0", {"b:0": 3}) == -3
    with pytest.raises(ts.errors.NotFoundError, match="Mfcc"):
        value_of(graph, "a:0")
    assert {node.name: node for node in graph.as_graph_def().node}["a"].attr["bins"].i == 40


@pytest.mark.filterwarnings("ignore:.*lacks")
@pytest.mark.parametrize(
    "node",
    [
        'op: "WriteFile" input: ["path", "path"]',
        'op: "SaveV2" input: ["path", "path", "path", "x"]',
        'op: "PyFunc" input: "path" attr { key: "token" value { s: "pyfunc_0" } }',
    ],
)
def test_a_graph_runs_no_code_and_touches_no_path(load, tmp_path, node):
    target = (tmp_path / "named").as_posix()
    path = f"""node {{ name: "path" op: "Const" attr {{ key: "dtype" value {{ type: DT_STRING }} }}
    attr {{ key: "value" value {{ tensor {{ dtype: DT_STRING string_val: "{target}" }} }} }} }}"""
    graph = load(f'{TEXT}{path} node {{ name: "act" {node} }}')
    with pytest.raises((ts.errors.NotFoundError, ts.errors.UnimplementedError), match="'act'"):
        value_of(graph, "act")
    assert [path.name for path in tmp_path.iterdir()] == ["graph.pbtxt"]


def test_import_graph_def_maps_inputs_and_keeps_names_apart(graph):
    graph_def = ts.Graph.parse_from_string(TEXT).as_graph_def()
    given = ts.constant([4.0, 5, 6])
    mapped, operation = ts.import_graph_def(graph_def, {"x:0": given}, ["größe:0", "x"])
    (second,) = ts.import_graph_def(graph_def, return_elements=["größe:0"])
    assert [x.name for x in (mapped, operation, second)] == [
        "import/größe:0",
        "import/x",
        "import_1/größe:0",
    ]
    assert_array_equal(value_of(graph, [mapped, second]), [[-4, -5, -6], [-1.5, -2, -2]])
    for wrong in ({"y:0": given}, {"x:1": given}, {"x:0": np.int32([1, 2, 3])}):
        with pytest.raises((ValueError, TypeError)):
            ts.import_graph_def(graph_def, wrong)


def test_a_plain_graph_is_opened_without_its_training_nodes(graph, tmp_path, run_model):
    x, wanted = (ts.placeholder(ts.float32, [2], name) for name in ("x", "wanted"))
    y = ts.multiply(x, ts.Variable([2.0, 3.0]))
    loss = ts.reduce_sum(ts.square(y - wanted), name="loss")
    ts.identity(y, "y")
    ts.train.AdamOptimizer().minimize(loss, ts.train.get_or_create_global_step())
    ts.summary.scalar("shown", loss), ts.train.Saver(), ts.global_variables_initializer()
    model = open_model(ts.train.write_graph(graph, tmp_path, "graph.pbtxt"))
    results = run_model(model, x=[1, 1], wanted=[0, 0])
    assert {name: x.tolist() for name, x in results.items()} == {"loss": 13, "y": [2, 3]}


def with_attribute(attribute):
    return TEXT.replace('op: "Neg"', f'op: "Neg" attr {{ key: "{attribute}" value {{ i: 1 }} }}')


def test_an_attribute_that_tensorflow_lacks_too_is_named_in_a_warning(load):
    with pytest.warns(UserWarning, match=r"'colour' of Neg \(node 'größe'\)") as caught:
        graph = load(with_attribute("colour"))
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(value_of(graph, "größe:0"), [-1.5, -2, -2])


def test_an_unknown_attribute_is_found_inside_a_function(graph):
    x = ts.constant(1.0)
    ts.cond(x > 0, lambda: -x, lambda: x)
    graph_def = graph.as_graph_def()
    (inner,) = (n for f in graph_def.library.function for n in f.node_def if n.op == "Neg")
    inner.attr["colour"].i = 1
    with pytest.warns(UserWarning, match="'colour' of Neg"):
        ts.import_graph_def(graph_def)


@pytest.mark.filterwarnings("error")
def test_private_attributes_and_the_producers_defaults_are_silent(load):
    assert load(with_attribute("_colour")).get_operation_by_name("größe").type == "Neg"
    meta = ts.MetaGraphDef(graph_def=text_format.Parse(with_attribute("colour"), ts.GraphDef()))
    op_list = meta.meta_info_def.stripped_op_list
    colour = op_list.op.add(name="Neg").attr.add(name="colour", default_value={"i": 1})
    ts.train.import_meta_graph(meta)
    ts.import_graph_def(meta.graph_def, producer_op_list=op_list)
    colour.default_value.i = 2
    with pytest.raises(UserWarning, match="colour"):
        ts.train.import_meta_graph(meta)


@pytest.mark.parametrize(
    "versions", ["min_consumer: 2475", "bad_consumers: [7, 2474]", "producer: -1"]
)
def test_a_graph_that_rules_this_reader_out_is_refused(load, versions):
    with pytest.raises(ValueError, match=versions.partition(":")[0]):
        load(f"{TEXT} versions {{ {versions} }}")
    allowed = load(f"{TEXT} versions {{ producer: 9999 min_consumer: 2474 bad_consumers: 7 }}")
    assert_array_equal(value_of(allowed, "x:0"), [1.5, 2, 2])


def packed_strings(content, shape):
    graph_def = ts.GraphDef()
    node = graph_def.node.add(name="c", op="Const")
    tensor = node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = ts.string.as_datatype_enum
    tensor.tensor_content = content
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)
    return ts.import_graph_def(graph_def, return_elements=["c:0"])[0]


def test_strings_in_tensor_content_load(session):
    long = b"\xff" * 300
    matrix = packed_strings(b"\x02\x00\xac\x02\x01" + b"a\0" + long + b"z", [2, 2])
    assert session.run(matrix).tolist() == [[b"a\0", b""], [long, b"z"]]
    assert session.run(packed_strings(b"\x02hi", [])) == b"hi"


@pytest.mark.parametrize(
    ("content", "count"), [(b"\x03ab", 1), (b"\x01ab", 1), (b"\x80" * 9, 1), (b"\0", 10**8)]
)
def test_strings_that_do_not_fill_their_tensor_content_are_refused(content, count):
    with pytest.raises(ValueError, match=f"do not hold {count} strings"):
        packed_strings(content, [count])


def test_a_colocated_node_takes_the_pin_of_the_other(load):
    colocation = 'attr { key: "_class" value { list { s: ["loc:@absent", "loc:@x"] } } }'
    text = TEXT.replace('op: "Neg"', f'op: "Neg" {colocation}')
    assert load(text, keep_devices=True).get_operation_by_name("größe").device == "/device:GPU:7"
    assert load(text).get_operation_by_name("größe").device == ""


def test_a_custom_gradient_is_not_replaced_by_the_ops_own(load):
    custom = 'attr { key: "_gradient_op_type" value { s: "Clipped" } }'
    loaded = load(TEXT.replace('op: "Neg"', f'op: "Neg" {custom}'))
    for graph in loaded, load(str(loaded.as_graph_def())):
        assert_array_equal(value_of(graph, "größe:0"), [-1.5, -2, -2])
        with graph.as_default(), pytest.raises(LookupError, match="custom gradient 'Clipped'"):
            ts.gradients(*map(graph.get_tensor_by_name, ["größe:0", "x:0"]))
