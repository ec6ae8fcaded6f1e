"""Runs table rows. A row is a function of tensors, its input arrays, and the result or results."""

import numpy as np
import pytest

import tensorspan as ts

nan, inf = np.nan, np.inf
f16, f32, f64 = np.float16, np.float32, np.float64
i8, i16, i32, i64, u8 = np.int8, np.int16, np.int32, np.int64, np.uint8

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}

# Each way takes other paths: value rules, shape rules on known sizes, and rules left for the run.
WAYS = {
    "constants": ts.constant,
    "known_shapes": lambda x: ts.placeholder(x.dtype, x.shape),
    "unknown_sizes": lambda x: ts.placeholder(x.dtype, [None] * x.ndim),
}


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def build(function, arrays, way):
    """The outputs, and what to feed."""
    inputs = [WAYS[way](np.asarray(x)) for x in arrays]
    outputs = function(*inputs)
    feeds = {} if way == "constants" else dict(zip(inputs, arrays, strict=True))
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs], feeds


def assert_same(got, want, label=""):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if tolerance := TOLERANCES.get(want.dtype.name):
        np.testing.assert_allclose(got, want, tolerance, tolerance / 10, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def assert_rows(rows, device, way):
    """All in one run, since a device may build one program for them all."""
    fetches, feeds = {}, {}
    for name, (function, arrays, _) in rows.items():
        fetches[name], fed = build(function, arrays, way)
        feeds |= fed
    with ts.Session(devices=[device], fallback=False) as session:
        results = session.run(fetches, feeds)
    for name, (_, _, wanted) in rows.items():
        for tensor, got, want in zip(fetches[name], results[name], as_list(wanted), strict=True):
            assert_same(got, want, name)
            assert tensor.shape.is_compatible_with(np.shape(want)), name


def assert_row(name, row, ways=WAYS):
    for device in "numpy", "reference":
        for way in ways:
            assert_rows({name: row}, device, way)


def assert_rows_on_opencl(rows):
    if not any(found.backend == "opencl" for found in ts.list_devices()):
        pytest.skip("this machine has no opencl device")
    assert_rows(rows, "opencl:0", "known_shapes")


def assert_refused_when_built(function, arrays, error, message):
    with pytest.raises(error, match=message) as caught:
        build(function, arrays, "known_shapes")
    assert isinstance(caught.value, ts.errors.Error)


def assert_run_fails(session, function, arrays, message):
    outputs, feeds = build(function, arrays, "unknown_sizes")
    with pytest.raises(ts.errors.InvalidArgumentError, match=message):
        session.run(outputs, feeds)
