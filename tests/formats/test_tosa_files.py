"""Reading .tosa files.

`from_arm.zip` was made with Arm's tosa-tools 2026.11.0 (Apache-2.0): graphs from its test generator
(`tosa_verif_build_tests --tosa-version 1.0.2`), and answers from its reference model. It holds a
small graph for each operator and mode, and one for each kind of fault, whose name has ERRORIF.
"""

import contextlib
import io
import random
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.formats.tosa import INPUTS, OUTPUTS, read_tosa
from tests.ops.rows import assert_same

with zipfile.ZipFile(Path(__file__).with_name("from_arm.zip")) as _archive:
    FILES = {name: _archive.read(name) for name in _archive.namelist()}
VALID = [name.removesuffix(".npz") for name in FILES if name.endswith(".npz")]
FAULTY = [name for name in FILES if "ERRORIF" in name]


def recorded(name):
    return np.load(io.BytesIO(FILES[f"{name}.npz"]))


def run(graph, arrays, device="numpy"):
    feeds = {x: arrays[x.op.name] for x in graph.get_collection(INPUTS)}
    with ts.Session(graph=graph, devices=[device], fallback=False) as session:
        return session.run({x.op.name: x for x in graph.get_collection(OUTPUTS)}, feeds)


@pytest.mark.parametrize("name", VALID)
def test_answer_is_that_of_arms_reference_model(name):
    graph, arrays = read_tosa(FILES[f"{name}.tosa"], name), recorded(name)
    for device in "numpy", "reference":
        ((output, got),) = run(graph, arrays, device).items()
        want = arrays[output]
        if "conv" in name and want.dtype.kind == "f":
            # Arm's data makes products cancel, so TOSA bounds the error by the size of the terms.
            got, want = (x / abs(want).max() for x in (got, want))
        assert_same(got, want)


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_graph_is_refused_when_loaded(name):
    with pytest.raises(ts.errors.Error, match=r"^faulty\.tosa: ") as caught:
        read_tosa(FILES[name], "faulty.tosa")
    assert not isinstance(caught.value, ts.errors.UnimplementedError | ts.errors.DataLossError)
    assert ".py:" not in str(caught.value)


def test_damaged_file_gives_a_result_or_one_of_our_errors():
    rng, loaded = random.Random(0), 0
    for name in VALID * 12:
        data = bytearray(FILES[f"{name}.tosa"])
        at = rng.randrange(len(data))
        word = rng.choice([0, 1, 7, 2**31 - 1, 2**32 - 1, len(data)]).to_bytes(4, "little")
        span, damage = rng.choice(
            [
                (slice(at, None), b""),
                (slice(at, at + 1), rng.randbytes(1)),
                (slice(at, at + 1), bytes([data[at] ^ 1 << rng.randrange(8)])),
                (slice(at // 4 * 4, at // 4 * 4 + 4), word),
            ]
        )
        data[span] = damage
        with contextlib.suppress(ts.errors.Error):
            graph = read_tosa(bytes(data), name)
            loaded += 1
            if not name.startswith("while_loop"):  # A damaged loop may rightly never end.
                inputs = graph.get_collection(INPUTS)
                run(graph, {x.op.name: np.ones(x.shape, x.dtype.numpy) for x in inputs})
    assert 0 < loaded < 12 * len(VALID)


# Files that Arm's tools do not write. A table is a dict by slot, and a vector of tables is a list.

BOOL, INT32 = 1, 5
ADD, CONST, IDENTITY, CUSTOM, COND_IF = 15, 67, 68, 69, 70


def encoded(root):
    """An object that occurs several times is written once, and shared."""
    builder, offsets = flatbuffers.Builder(), {}

    def write(value):
        if id(value) not in offsets:
            offsets[id(value)] = write_new(value)
        return offsets[id(value)]

    def write_new(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            items = list(map(write, value))
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        links = {slot: write(x) for slot, x in value.items() if not isinstance(x, int)}
        builder.StartObject(16)
        for slot, x in value.items():
            if slot in links:
                builder.PrependUOffsetTRelativeSlot(slot, links[slot], 0)
            else:
                builder.PrependInt32Slot(slot, x, -1)
        return builder.EndObject()

    builder.Finish(write(root), b"TOSA")
    return bytes(builder.Output())


def tosa_file(*blocks, major=1):
    return encoded({0: {0: major, 1: 0}, 1: [{0: each[0], 1: [each]} for each in blocks]})


def block(operators, tensors, inputs="x", outputs="y", name="main"):
    return {0: name, 1: operators, 2: tensors, 3: list(inputs), 4: list(outputs)}


def tensor(name, dtype=INT32, shape=(2,), data=b""):
    return {0: name, 1: np.int32(shape), 2: dtype, 3: np.frombuffer(data, np.uint8)}


def operator(code, inputs, outputs, attributes=None):
    return {0: code, 1: code, 2: attributes or {}, 3: list(inputs), 4: list(outputs)}


def copy_of(dtype=INT32, shape=(2,)):
    return block([operator(IDENTITY, "x", "y")], [tensor(x, dtype, shape) for x in "xy"])


def branching(name, callee):
    choice = operator(COND_IF, "xx", "y", {0: callee, 1: callee})
    return block([choice], [tensor(x, BOOL, ()) for x in "xy"], name=name)


XYZ = [tensor(name) for name in "xyz"]
DOUBLING = [
    branching("main", "0"),
    *(branching(str(i), str(i + 1)) for i in range(25)),
    copy_of(BOOL, ()) | {0: "25"},
]
REFUSED = {
    **{
        name: ([copy_of(code)], f"'x' is {name}, which is not supported")
        for name, code in {"int4": 2, "int48": 6, "bf16": 9, "fp8e4m3": 11, "fp8e5m2": 12}.items()
    },
    "custom": ([block([operator(CUSTOM, "x", "y")], XYZ)], "CUSTOM is not supported"),
    "later_operator": ([block([operator(100, "x", "y")], XYZ)], "not part of TOSA 1.0"),
    "no_main": ([copy_of() | {0: "other"}], "no block named 'main'"),
    "cycle": ([block([operator(ADD, "xz", "y"), operator(ADD, "xy", "z")], XYZ)], "form a cycle"),
    "written_twice": ([block([operator(ADD, "xx", "y")] * 2, XYZ)], "ADD writes 'y'"),
    "never_written": ([block([operator(ADD, "xz", "y")], XYZ)], "ADD reads 'z'"),
    "short_constant": ([block([operator(CONST, "", "y")], XYZ)], "needs 8 bytes of data"),
    "empty_axis": ([copy_of(shape=[0])], "sizes of 1 or more"),
    "huge_tensor": ([copy_of(shape=[2**30] * 3)], "above the limit"),
    "rank_7": ([copy_of(shape=[1] * 7)], "the rank of 'x' is 7"),
    "recursion": ([branching("main", "main")], "depth of nested blocks"),
    "blocks_that_double": (DOUBLING, "without holding the data"),
    "shared_parts": ([block([operator(ADD, ["x" * 999] * 999, "y")] * 999, XYZ)], "shared parts"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_cause(name):
    blocks, message = REFUSED[name]
    with pytest.raises(ts.errors.Error, match=message):
        read_tosa(tosa_file(*blocks), name)


def test_a_file_from_before_version_1_is_refused():
    with pytest.raises(ts.errors.UnimplementedError, match=r"TOSA 0\.0; only TOSA 1"):
        read_tosa(tosa_file(copy_of(), major=0), "old")


def test_operators_may_come_in_any_order_and_sizes_may_be_open(tmp_path):
    operators = [operator(ADD, "xz", ["scope/y:0"]), operator(ADD, "xx", "z")]
    tensors = [tensor(name, shape=[-1]) for name in ("x", "z", "scope/y:0")]
    path = tmp_path / "triple.tosa"
    path.write_bytes(tosa_file(block(operators, tensors, outputs=["scope/y:0"])))
    assert_same(run(ts.load_graph(path), {"x": [1, 2, 3]})["scope/y:0"], np.int32([3, 6, 9]))


@pytest.mark.parametrize("prefix", ["clamp", "cond_if", "conv2d", "rescale", "resize", "while"])
def test_a_tosa_graph_survives_a_graph_def(prefix):
    name = next(name for name in VALID if name.startswith(prefix))
    graph, arrays = read_tosa(FILES[f"{name}.tosa"], name), recorded(name)
    ts.import_graph_def(graph.as_graph_def(), name="")
    feeds = {x.name: arrays[x.op.name] for x in graph.get_collection(INPUTS)}
    (output,) = graph.get_collection(OUTPUTS)
    with ts.Session(devices=["numpy"]) as session:
        assert_same(session.run(output.name, feeds), arrays[output.op.name])
