"""The statistics and the reports of `bench`, from written-down samples and a fake clock."""

import csv
import functools
import io
import json
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tensorspan import tools
from tensorspan.tools import Benchmark, Measurement, format_benchmark, timing

# Eight turns of five calls, in ms. The turns drift by a tenth, and a few calls were interrupted.
SAMPLES = np.array(
    [
        [10.2, 10.1, 10.4, 10.2, 14.9],
        [10.9, 11.0, 10.8, 11.3, 10.9],
        [9.8, 9.9, 9.9, 10.0, 9.7],
        [10.4, 19.2, 10.5, 10.3, 10.6],
        [10.0, 10.1, 9.9, 10.0, 10.2],
        [11.1, 10.7, 10.8, 10.9, 12.4],
        [10.3, 10.2, 10.3, 10.5, 10.1],
        [9.9, 10.0, 13.3, 9.8, 10.0],
    ]
)


def row(device="gpu:0", ms=SAMPLES, **fields):
    known = {"size": "[1, 8]", "elements": 8, "excerpts": [[1.0, 2.0]], "limits": [1e-3]}
    turns = (np.asarray(ms) / 1000).tolist()
    return replace(Measurement("m", "m", device, "ok", turns=turns, **known), **fields)


def run_of(*rows, driver="driver 1"):
    return Benchmark({"system": "Linux"}, {"gpu:0": driver}, [*rows])


@pytest.fixture
def against(command, monkeypatch, tmp_path):
    """Saves a run with `SAMPLES`, and gives the status and the changes of a run with `rows`."""

    def compared(*rows, options=()):
        path = tmp_path / "run.json"
        monkeypatch.setattr(tools, "bench", lambda *_, **__: run_of(row()))
        assert command("bench", "--save", path) == 0
        monkeypatch.setattr(tools, "bench", lambda *_, **__: run_of(*rows, driver="driver 2"))
        status = command("bench", "--against", path, "--json", *options)
        return status, [x["change"] for x in json.loads(command.out)["results"]]

    return compared


def test_a_backend_that_is_30_percent_slower_is_caught(against, command, tmp_path):
    assert against(row(ms=SAMPLES * 1.3)) == (1, ["slower"])
    assert command("bench", "--against", tmp_path / "run.json") == 1
    assert "slower (+30%)" in command.out
    assert "gpu:0: driver 2 (earlier: driver 1)" in command.out
    assert against(row(ms=SAMPLES * 1.3), options=["--threshold", 0.4]) == (0, ["same"])
    assert against(row(ms=SAMPLES / 1.3)) == (0, ["faster"])


def test_the_same_samples_shuffled_are_not(against):
    generator = np.random.default_rng(0)
    shuffles = [generator.permutation(SAMPLES.ravel()).reshape(8, 5) for _ in range(100)]
    assert against(row(ms=shuffles[0])) == (0, ["same"])
    for ms in shuffles:
        assert run_of(row(ms=ms)).against(run_of(row()), threshold=0).ok
        assert not run_of(row(ms=ms * 1.3)).against(run_of(row())).ok


def test_a_slowdown_within_the_noise_is_none(against):
    noisy = row(ms=SAMPLES * np.array([[2], [0.9], [2], [2], [0.9], [2], [0.9], [2]]))
    assert noisy.median > 1.5 * row().median
    assert against(noisy) == (0, ["same"])


def test_against_reports_results_that_changed_and_rows_that_came_or_went(against, command):
    assert against(row(excerpts=[[1.0, 2.1]])) == (1, ["different results"])
    assert against(row(status="mismatch"))[0] == 1
    assert against(row(), row("gpu:1")) == (0, ["same", "new"])
    rows = run_of(row()).against(run_of(row(), row("gpu:1"))).results
    assert [x.change for x in rows] == ["same", "missing"]
    assert against(row("gpu:1"))[0] == 2
    assert "no row with the same" in command.err


def test_a_saved_run_comes_back_whole(tmp_path):
    run = run_of(row(error=np.inf, excerpts=[[-np.inf]], op_seconds={"Add": 0.5}, first=2.0))
    run.save(tmp_path / "run.json")
    assert Benchmark.load(tmp_path / "run.json") == run


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 2}', "\xff"])
def test_a_file_that_is_no_saved_run_is_refused(command, tmp_path, text):
    (tmp_path / "run.json").write_text(text, "latin-1")
    assert command("bench", "--against", tmp_path / "run.json") == 2
    assert "run.json" in command.err


def test_the_statistics_of_a_row():
    x = row(ms=np.arange(1, 102).reshape(1, -1), first=1.0)
    figures = x.median, x.p90, x.p99, x.spread, x.build, x.throughput, x.runs
    assert figures == pytest.approx((0.051, 0.091, 0.1, 0.05, 0.949, 1 / 0.051, 101))
    assert replace(x, threads=4, threaded_turns=[[0.01], [0.03]]).throughput == pytest.approx(50)


def test_a_difference_within_the_noise_is_a_tie_and_a_wrong_result_never_wins():
    wrong = row("d", SAMPLES / 9, status="mismatch")
    run = run_of(row("a"), row("b", SAMPLES * 1.02), row("c", SAMPLES * 2), wrong)
    assert [*map(run.standing, run.results)] == ["tie", "tie", "2× slower", ""]
    erratic = row("d", SAMPLES * np.array([[0.5], [0.5], *[[3]] * 6]))
    run = run_of(row("a"), row("c", SAMPLES * 2), erratic, row("a", SAMPLES * 9, size="[9, 8]"))
    assert [*map(run.standing, run.results)] == [
        "fastest",
        "2× slower",
        f"{erratic.median / row().median:.3g}× slower",
        "",
    ]


def test_taking_turns_is_fair_on_a_machine_that_slows_down(clock):
    clock.step = 0

    def call():
        clock.now += 0.001 * (1 + clock.now)

    contenders = dict.fromkeys("ab", functools.partial(timing.turn, call))
    turns = timing.take_turns(contenders | {"gone": lambda seconds: []}, 0.5)
    assert [*map(len, turns.values())] == [8, 8, 0]
    assert turns["a"][-1][0] > 3 * turns["a"][0][0]
    assert not timing.is_slower(turns["a"], turns["b"])
    assert not timing.is_slower(turns["b"], turns["a"])


NAMES = ["<script>x</script>", "=1+1", " @SUM(1)", "a;=1", "a|b\n# c", "[a](b) *c* `d`", "\x1b[2J"]


def named(name):
    fields = {"workload": name, "title": name, "note": name, "op_seconds": {name: 1.0}}
    rows = [row(name, size=name + "!" * i, elements=i + 1, **fields) for i in range(2)]
    return Benchmark({}, {name: name}, rows)


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.handle_starttag = lambda tag, _: self.tags.append(tag)
        self.handle_data = self.texts.append
        self.feed(text)


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(name, command, monkeypatch):
    shown, markdown = name.encode("unicode_escape").decode(), MarkdownIt().enable("table")
    for form, render in [("html", str), ("markdown", markdown.render)]:
        plain, odd = (Parsed(render(format_benchmark(named(x), form))) for x in ("plain", name))
        assert odd.tags == plain.tags
        assert shown.strip() in map(str.strip, odd.texts)
    text = format_benchmark(named(name), "csv")
    assert [x["note"].replace("'", "") for x in csv.DictReader(io.StringIO(text))] == [shown] * 2
    for delimiter in ",;":
        cells = sum(csv.reader(io.StringIO(text), delimiter=delimiter), [])  # noqa: RUF017
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert json.loads(format_benchmark(named(name), "json"))["results"][0]["note"] == name
    monkeypatch.setattr(tools, "bench", lambda *_, **__: named(name))
    assert command("bench") == 0
    assert shown in command.out and len(command.out.splitlines()) == 3


def test_the_page_plots_each_contender_against_size_and_shows_its_ops():
    rows = [
        row(name, SAMPLES * size, size=f"[{size}]", elements=size, op_seconds={f"{name}Op": 1.0})
        for size in (1, 10, 100)
        for name in "ab"
    ]
    page = Parsed(format_benchmark(run_of(*rows, row("c", [], status="failed")), "html"))
    assert (page.tags.count("polyline"), page.tags.count("circle")) == (2, 6)
    assert page.texts.count("aOp ") == page.texts.count("bOp ") == 3
    assert "script" not in page.tags
