import json
from types import SimpleNamespace

import pytest

import tensorspan as ts
from tensorspan.cli import main
from tensorspan.tools import timing


class Command:
    """Runs `tensorspan` in this process, and keeps what it printed."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        status = main([str(argument) for argument in arguments])
        self.out, self.err = self._capsys.readouterr()
        return status

    def json(self, *arguments, status=0):
        assert self(*arguments, "--json") == status, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The tools' clock. It moves by `step` whenever it is read, and a test may move `now` too."""
    fake = SimpleNamespace(now=0.0, step=0.125)

    def read():
        fake.now += fake.step
        return fake.now

    monkeypatch.setattr(timing, "clock", read)
    return fake


@pytest.fixture
def command(capsys):
    return Command(capsys)


@pytest.fixture
def saved(graph, tmp_path):
    """Writes the default graph to a file, and gives its path."""

    def save():
        ts.io.write_graph(graph, tmp_path, "model.pb", as_text=False)
        return tmp_path / "model.pb"

    return save
