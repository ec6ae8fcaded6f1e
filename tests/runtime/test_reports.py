"""`explain`, `last_run` and the trace."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import tensorspan as ts

AWKWARD = 'a"]; <b> & \\ \x1b[31m'


@pytest.fixture
def split(fakes):
    """A session and a run that goes to a GPU, to numpy and back."""
    x = ts.placeholder(ts.float32, [8], name="x")
    y = ts.sin(ts.exp(ts.add(x, np.arange(8, dtype="f"), name=AWKWARD), name="exp"), name="y")
    return ts.Session(devices=[fakes.add(refuses=["exp"])]), y, {x: np.zeros(8)}


def test_explain_foretells_the_run_and_builds_nothing(split):
    session, y, feeds = split
    first = session.explain(y, feeds)
    assert session.list_devices()[0].programs == []
    assert first.fallbacks == {"exp": "fake:0 refuses it: it has no exp"}
    assert [part.ops for part in first.partitions] == [(AWKWARD,), ("exp",), ("y",)]
    for transfers, builds, hits in [(5, 2, 0), (4, 0, 1)]:
        foretold = session.explain(y, feeds).transfers
        session.run(y, feeds)
        report = session.last_run
        assert report.transfers == foretold
        assert [transfer.nbytes for transfer in foretold] == [32] * transfers
        assert (report.builds, report.cache_hits, report.launches) == (builds, hits, 3)


def test_names_stay_text_in_the_explanation_and_its_drawing(split, tmp_path):
    session, y, feeds = split
    found = session.explain(y, feeds)
    assert "\x1b" not in str(found) + found.to_dot()
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    found.draw(tmp_path / "plan.svg")
    drawing = ElementTree.parse(tmp_path / "plan.svg")
    assert AWKWARD.replace("\x1b", "?") in drawing.getroot().itertext()
    assert len({x.get("fill") for x in drawing.findall(".//{*}path")} - {"none"}) == 2


def test_a_profiled_run_has_kernel_times_and_a_lane_for_each_device(split, tmp_path):
    session, y, feeds = split
    session.run(y, feeds)
    with pytest.raises(RuntimeError, match="profile_enabled"):
        session.last_run.write_trace(tmp_path / "trace.json")
    session.profile_enabled = True
    session.run(y, feeds)
    kernels = {kernel.ops: kernel.device for kernel in session.last_run.kernels}
    assert kernels == {(AWKWARD,): "fake:0", ("exp",): "numpy:0", ("y",): "fake:0"}
    session.last_run.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {x["tid"]: x["args"]["name"] for x in events if x["ph"] == "M"}
    assert {lanes[x["tid"]] for x in events if x["ph"] == "X"} == {"fake:0", "numpy:0", "host"}
