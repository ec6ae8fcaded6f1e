"""Whatever a file holds, reading it gives a result or one of our errors, in bounded memory."""

import contextlib
import random
import subprocess
import sys

import pytest
from google.protobuf import text_format

import tensorspan as ts
from tensorspan._engine.formats import open_model, schema
from tensorspan._engine.formats.checkpoints import bundle, sorted_table

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks")
# Each file, and the model that it is part of.
PARTS = {
    "frozen.pb": "frozen.pb",
    "frozen.pbtxt": "frozen.pbtxt",
    "legacy.ckpt": "legacy.ckpt",
    "checkpoint": ".",
    "model-7.meta": "model-7",
    "model-7.safetensors": "model-7",
    "training/model-1.meta": "training",
    "training/model-1.index": "training",
    "training/model-1.data-00000-of-00001": "training",
    "builder/saved_model.pb": "builder",
    "builder/variables/variables.index": "builder",
    "module/saved_model.pb": "module",
    "module/variables/variables.index": "module",
}
EXTREMES = [0, 1, -1, -2, 3, 33, 10**8, 2**31 - 1, 2**40, 2**63 - 1]


def opens(path):
    with contextlib.suppress(ts.errors.Error):
        if path.suffix == ".ckpt":
            return all(ts.train.load_variable(path, name).size for name in ("w", "step"))
        model = open_model(path)
        with ts.Session(graph=model.graph, devices=["numpy"]) as session:
            model.restore(session)
        return True
    return False


def with_damaged_bytes(data, rng):
    at = rng.randrange(len(data))
    return rng.choice(
        [
            data[:at],
            data[:at] + rng.randbytes(1) + data[at + 1 :],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + data[rng.randrange(len(data)) :],
        ]
    )


def outcomes(files, part, versions):
    assert opens(files / PARTS[part])
    for data in versions:
        (files / part).write_bytes(data)
        yield opens(files / PARTS[part])


@pytest.mark.parametrize("count", [25, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("part", PARTS)
def test_cut_and_mutated_bytes(files, monkeypatch, part, count):
    ts.train.write_graph(ts.load_graph(files / "frozen.pb"), files, "frozen.pbtxt")
    # An index's checksum would stop every mutation before the code that follows it.
    monkeypatch.setattr(sorted_table, "masked_checksum", lambda _: AnyNumber())
    data, rng = (files / part).read_bytes(), random.Random(count)
    assert not all(
        list(outcomes(files, part, (with_damaged_bytes(data, rng) for _ in range(count))))
    )


class AnyNumber:
    def __eq__(self, _):
        return True


def with_a_changed_field(lines, rng):
    """Most damaged bytes no longer parse. This changes a value and leaves the message whole."""
    at = rng.choice([i for i, line in enumerate(lines) if ": " in line])
    key, value = lines[at].split(": ", 1)
    others = [line for line in lines if line.lstrip().startswith(f"{key.lstrip()}: ")]
    is_number = value.lstrip("-").isdecimal()
    changed = f"{key}: {rng.choice(EXTREMES)}" if is_number else rng.choice(others)
    return "\n".join([*lines[:at], rng.choice([changed, changed, ""]), *lines[at + 1 :]])


@pytest.mark.parametrize("count", [15, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("part", "kind"),
    [
        ("frozen.pb", schema.GraphDef),
        ("model-7.meta", schema.MetaGraphDef),
        ("builder/saved_model.pb", schema.SavedModel),
    ],
)
def test_changed_fields(files, part, kind, count):
    lines = text_format.MessageToString(kind.FromString((files / part).read_bytes())).splitlines()
    rng = random.Random(count)
    versions = (with_a_changed_field(lines, rng).encode() for _ in range(count))
    assert set(outcomes(files, part, versions)) == {True, False}


def shape(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def constant(name, dtype, sizes, values):
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {shape(*sizes)} }} {values} }}"
    return node(name, "Const", dtype=f"type: {dtype}", value=tensor)


def node(name, op, *inputs, field="node", **attrs):
    listed = " ".join(f'attr {{ key: "{key}" value {{ {x} }} }}' for key, x in attrs.items())
    return f'{field} {{ name: "{name}" op: "{op}" input: {list(inputs)} {listed} }}\n'


def calls(*callees):
    """A graph that calls f0, where each function calls those listed for it."""
    functions = [
        f'function {{ signature {{ name: "f{i}" }} '
        + "".join(node(f"n{k}", f"f{j}", field="node_def") for k, j in enumerate(called))
        + "}"
        for i, called in enumerate(callees)
    ]
    return node("call", "f0") + f"library {{ {' '.join(functions)} }}"


INDICES = constant("x0", "DT_INT32", [1, 1], "")
PAST_THE_LIMITS = {
    "huge constant": (constant("c", "DT_FLOAT", [10**6, 10**6], "float_val: 1"), "size in bytes"),
    "huge and empty": (constant("c", "DT_FLOAT", [0, 2**62, 4], ""), "size in bytes"),
    "padded constant": (
        constant("c", "DT_FLOAT", [4 * 10**8], "float_val: [1, 2]"),
        "without hold",
    ),
    "many padded constants": (
        "".join(constant(f"c{i}", "DT_FLOAT", [2 * 10**7], "float_val: [1, 2]") for i in range(50)),
        "without holding",
    ),
    "huge variable": (
        node("v", "VariableV2", dtype="type: DT_FLOAT", shape=f"shape {{ {shape(2**50)} }}"),
        "size in bytes",
    ),
    "huge fill": (
        constant("n", "DT_INT32", [2], "int_val: 1000000000")
        + constant("one", "DT_FLOAT", [], "")
        + node("f", "Fill", "n", "one"),
        "size in bytes",
    ),
    "doubling rank": (
        INDICES + "".join(node(f"x{i + 1}", "Gather", f"x{i}", f"x{i}") for i in range(60)),
        "rank",
    ),
    "many outputs": (INDICES + node("u", "Unpack", "x0", num="i: 2000000000"), "without holding"),
    "far output": (node("a", "Mystery") + node("b", "Neg", "a:2000000000"), "outputs"),
    "cycle": (node("a", "Neg", "b") + node("b", "Neg", "a"), "cycle"),
    "control cycle": (node("a", "NoOp", "^b") + node("b", "NoOp", "^a"), "cycle"),
    "calls itself": (calls([0]), "calls itself"),
    "call each other": (calls([1], [0]), "calls itself"),
    "deep calls": (calls(*([i + 1] for i in range(500)), []), "depth"),
    "doubling calls": (calls(*([i + 1] * 2 for i in range(30)), []), "inlined"),
    "deep message": ("node { experimental_type { " + "args { " * 5000, "too deeply"),
}
LOADS_UNDER_A_CAP = """
import resource, sys
import tensorspan as ts
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        print(ts.load_graph(path))
    except ts.errors.Error as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_small_files_that_ask_for_too_much_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread's stack counts against the cap.
    paths = [tmp_path / str(i) for i in range(len(PAST_THE_LIMITS))]
    for path, (text, _) in zip(paths, PAST_THE_LIMITS.values(), strict=True):
        path.write_text(text)
    command = [sys.executable, "-c", LOADS_UNDER_A_CAP, *paths]
    printed = subprocess.check_output(command, text=True, timeout=60).splitlines()
    for (name, (_, message)), line in zip(PAST_THE_LIMITS.items(), printed, strict=True):
        assert message in line, name


def test_a_graph_file_above_the_limit_is_not_read(tmp_path):
    with (tmp_path / "large.pb").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ts.errors.ResourceExhaustedError, match="above the limit"):
        ts.load_graph(tmp_path / "large.pb")


@pytest.mark.parametrize("dtype", ["DT_FLOAT", "DT_STRING"])
def test_an_index_that_declares_more_than_its_data_holds(files, monkeypatch, dtype):
    entry = schema.BundleEntryProto(dtype=dtype, shape={"dim": [{"size": 10**11}]}, size=8)
    header = schema.BundleHeaderProto(num_shards=1)
    entries = {b"": header.SerializeToString(), b"w": entry.SerializeToString()}
    monkeypatch.setattr(bundle, "read_table", lambda _: entries)
    with pytest.raises(ts.errors.DataLossError, match="cannot read 'w'"):
        ts.train.load_variable(files / "training", "w")
