"""Files for other programs to show: TensorBoard's events, and GraphML."""

from xml.etree import ElementTree

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorspan as ts

GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"
LABEL = "{http://www.yworks.com/xml/graphml}NodeLabel"


def test_tensorboard_reads_scalars_histograms_and_the_graph(graph, session, tmp_path):
    assert ts.summary.merge_all() is None
    x = ts.placeholder(ts.float32, [None], "x")
    with ts.name_scope("layer"):
        ts.summary.scalar("mean value", ts.reduce_mean(x)), ts.summary.histogram("values", x)
    merged = ts.summary.merge_all()
    with ts.summary.FileWriter(tmp_path, graph) as writer:
        for step in (1, 2):
            writer.add_summary(session.run(merged, {x: [-1, 0, 1 + 3 * step]}), step)
        writer.add_summary(ts.Summary(value=[{"tag": "own", "simple_value": 5}]), np.int64(9))

    events = EventAccumulator(str(tmp_path), {"histograms": 0}).Reload()
    assert [(e.step, e.value) for e in events.Scalars("layer/mean_value")] == [(1, 1), (2, 2)]
    assert [(e.step, e.value) for e in events.Scalars("own")] == [(9, 5)]
    last = events.Histograms("layer/values")[-1].histogram_value
    assert (last.min, last.max, last.num, last.sum_squares) == (-1, 7, 3, 50)
    limits = [limit for limit, count in zip(last.bucket_limit, last.bucket, strict=True) if count]
    assert limits == pytest.approx([-1, 0, 7], rel=0.1, abs=1e-9)
    assert [node.name for node in events.Graph().node] == [x.name for x in graph.get_operations()]


def test_summaries_refuse_what_tensorflow_refuses(session):
    with pytest.raises(ValueError, match="shape"):
        ts.summary.scalar("vector", [1.0, 2.0])
    with pytest.raises(ts.errors.InvalidArgumentError, match="'weights' was given NaN"):
        session.run(ts.summary.histogram("weights", [np.nan]))
    with pytest.raises(ts.errors.InvalidArgumentError, match="tag 'twice'"):
        session.run(ts.summary.merge([ts.summary.scalar("twice", 1)] * 2))


def described(element):
    """The nodes directly or further inside a GraphML element, by name."""
    fields = [{x.get("key"): x.text for x in node} for node in element.iter(f"{GRAPHML}node")]
    return {each["name"]: each for each in fields if "name" in each}


def test_graphml_has_ancestors_groups_formulas_and_values(session, tmp_path):
    x = ts.placeholder(ts.float32, [], "x")
    with ts.name_scope("layer"):
        y = ts.add(ts.sin(x, "wave"), x, "y")
    ts.negative(y, "later")
    with pytest.raises(RuntimeError, match="log_intermediates"):
        ts.to_graphml(y, session=session)
    session.run(y, {x: 0}, log_intermediates=True)
    ts.to_graphml(y, tmp_path / "y.graphml", session)

    root = ElementTree.parse(tmp_path / "y.graphml").getroot()
    assert sorted(described(root)) == ["layer/wave", "layer/y", "x"]
    group = described(root.find(f"{GRAPHML}graph/{GRAPHML}node/{GRAPHML}graph"))
    assert sorted(group) == ["layer/wave", "layer/y"]
    assert (group["layer/y"]["formula"], group["layer/y"]["value"]) == (y.to_math(), "0.0")
    assert len(list(root.iter(f"{GRAPHML}edge"))) == 3


@pytest.mark.parametrize("name", ['"><node id="', "]]>&amp;", "<html><img src=x>", "größe\x1b"])
def test_a_name_stays_text_in_graphml(graph, name):
    ts.no_op(name)
    root = ElementTree.fromstring(ts.to_graphml(graph))
    assert list(described(root)) == [name.replace("\x1b", "\ufffd")]
    assert not any(label.text.startswith("<") for label in root.iter(LABEL))
