"""The commands `ops` and `conformance`."""

import json

import pytest

from tensorspan.cli import main

# Its `maximum` drops NaN, and it has the primitives that define `sigmoid`.
PLUGIN = """
import numpy as np
from tensorspan.backend import Backend, KernelDevice, hookimpl

class Chip(KernelDevice):
    dtypes = (np.dtype("float32"),)
    kernels = {"add": np.add, "maximum": np.fmax, "neg": np.negative, "exp": np.exp,
               "div": np.divide, "full": lambda shape, value, dtype: np.full(shape, value, dtype)}
    upload = download = staticmethod(np.array)

class Chips(Backend):
    name = "chip"
    def devices(self):
        return [Chip()]

tensorspan_backend = hookimpl(lambda: Chips())
"""


@pytest.fixture(autouse=True)
def chip(install):
    install("chip", PLUGIN)


def test_ops_tells_direct_from_decomposed_from_missing(capsys):
    assert main(["ops", "chip", "--json"]) == 0
    rows = {op: row["devices"]["chip:0"] for op, row in json.loads(capsys.readouterr().out).items()}
    answers = [rows[op]["float32"] for op in ("add", "sigmoid", "tanh")]
    assert [*answers, rows["add"]["int32"]] == ["direct", "decomposed", "no", "no"]


def test_ops_prints_a_table(capsys):
    assert main(["ops", "chip"]) == 0
    assert "add float32: direct; the rest: no" in " ".join(capsys.readouterr().out.split())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The chip lets numpy warn of overflow.
@pytest.mark.parametrize(
    ("topic", "status", "printed"),
    [("add", 0, " 0 failed"), ("maximum", 1, "should be nan"), ("tanh", 1, "not claimed")],
)
def test_conformance_succeeds_only_if_something_passes_and_nothing_fails(
    capsys, topic, status, printed
):
    assert main(["conformance", "chip", topic]) == status
    assert printed in capsys.readouterr().out
