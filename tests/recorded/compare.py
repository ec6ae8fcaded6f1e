"""Comparing tensorspan with what TensorFlow was recorded to do."""

import functools
import json

import numpy as np
import pytest

import tensorspan as ts
from tests.recorded import probe

ERRORS = {"ValueError": ValueError, "TypeError": TypeError, **vars(ts.errors)}
TOLERANCES = {np.dtype("f2"): 4e-3, np.dtype("f4"): 2e-5, np.dtype("f8"): 1e-6}


@functools.cache
def stored(table):
    with np.load(probe.FOLDER / f"{table}.npz") as file:
        return json.loads(file["index"].item()), file["data"]


def recorded(table, line):
    index, data = stored(table)
    assert probe.key(line) in index, "this line is new; see probe.py for how to record it"
    return {
        name: np.ndarray(shape, dtype, data, offset)
        for name, (dtype, shape, offset) in index[probe.key(line)].items()
    }


def assert_as_recorded(table, line, device="numpy", names=False):
    """With `names`, the tensors must be named as TensorFlow's, as a frozen model's outputs are."""
    wanted = recorded(table, line)
    facts = probe.observe(ts, line, lambda: ts.Session(devices=[device], fallback=False))
    if line.startswith("!"):
        # A shape that TensorFlow refuses only in a run may be refused as the graph is built.
        kind = ERRORS[wanted["raises"].item()]
        with pytest.raises((kind, ts.errors.InvalidValueError)) as caught:
            list(facts)
        assert isinstance(caught.value, ts.errors.Error)
        return

    found = {}
    for name, value in facts:
        found[name] = np.asarray(value)
        if name == "done" and not any(fact.startswith("gradient") for fact in wanted):
            break
    facts.close()
    for name, want in wanted.items():
        if names or name != "names":
            assert_same_fact(name, found.get(name), want)


def assert_same_fact(name, got, want):
    if name.startswith("gradient") and got is None:
        got = np.zeros_like(want)
    assert got is not None, f"{name} is missing"
    if name.startswith("shape"):
        assert got.shape == want.shape, name
        assert ((got == want) | (want < 0)).all(), f"{name} is {got}, not {want}"
    elif want.dtype.kind == "f":
        tolerance = TOLERANCES[want.dtype]
        scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1)
        np.testing.assert_allclose(got, want, 0, tolerance * scale, err_msg=name, strict=True)
    elif want.dtype.kind in "SU":
        assert got.tolist() == want.tolist(), name
    else:
        np.testing.assert_array_equal(got, want, err_msg=name, strict=True)
