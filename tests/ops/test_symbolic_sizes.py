"""Ops keep sizes symbolic, so that a new size needs no new plan."""

import logging
import traceback

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.ops.lists.positional import ListFromPieces, ListJoin
from tensorspan._engine.runtime import stage_choice
from tensorspan.backend.sizes import Size
from tensorspan.dtypes import is_integer
from tests.ops import (
    rows,
    test_array,
    test_gradients,
    test_linalg,
    test_math,
    test_reduce,
    test_tosa,
)

TABLES = {
    f"{module.__name__.rpartition('_')[2]}-{name}": row
    for module in (test_array, test_linalg, test_math, test_reduce, test_tosa)
    for name, row in module.ROWS.items()
}

# The only functions that may turn a symbolic size into a number, and why they must.
MUST_PIN = {
    "nn/volumes.py:_depth_taps": "there is a convolution for each plane of the filters",
    "nn/volumes.py:input_gradient": "likewise",
    "nn/attention.py:lower": "the default scale, an attribute, follows from the depth of a head",
    "linalg/fourier.py:_direct": "the algorithm and its tables depend on the length",
}


@pytest.fixture
def pins(monkeypatch, caplog):
    """Plan even a first run with symbols for the axes of its data, and list what pins one."""
    found, as_number = set(), Size.__index__

    def axes_of_data(signature, _):
        for i, (dtype, shape) in enumerate(signature):
            if isinstance(dtype, np.dtype) and (not is_integer(dtype) or len(shape) > 2):
                yield from ((i, axis) for axis in range(len(shape)))

    def pin(size):
        frames = [x for x in traceback.extract_stack() if "_engine/ops" in x.filename]
        found.update(f"{x.filename.partition('_engine/ops/')[2]}:{x.name}" for x in frames[-1:])
        return as_number(size)

    def unexplained():
        failures = {repr(x.exc_info[1]) for x in caplog.records if x.exc_info}
        return found - MUST_PIN.keys() | failures

    monkeypatch.setattr(stage_choice, "differences", axes_of_data)
    monkeypatch.setattr(Size, "__index__", pin)
    caplog.set_level(logging.DEBUG, "tensorspan.sizes")
    return unexplained


@pytest.mark.parametrize("name", TABLES)
def test_rows_keep_their_sizes_symbolic(name, pins):
    rows.assert_rows({name: TABLES[name]}, "numpy", "unknown_sizes")
    assert not pins()


@pytest.mark.parametrize("name", test_gradients.CASES)
def test_gradients_keep_their_sizes_symbolic(name, pins, monkeypatch):
    feeds, inputs, total = test_gradients.build(*test_gradients.CASES[name])
    fetches = [
        total,
        *(ts.convert_to_tensor(x) for x in ts.gradients(total, inputs) if x is not None),
    ]

    def run():
        with ts.Session(devices=["numpy"]) as session:
            session.run(ts.global_variables_initializer())
            return session.run(fetches, feeds)

    sized = run()
    assert not pins()
    monkeypatch.setattr(stage_choice, "differences", lambda *_: ())
    for got, want in zip(sized, run(), strict=True):
        rows.assert_same(got, want)


def with_gradient(function):
    return lambda x: [y := function(x), ts.convert_to_tensor(ts.gradients(y * y, x)[0])]


def size_of(x):
    return ts.shape(x)[1:3]


def filters(side):
    return np.linspace(-1, 1, side * side * 4, dtype=np.float32).reshape(side, side, 2, 2)


def network(x):
    x = ts.nn.conv2d(x, filters(3), 2, "SAME")
    x = ts.nn.fused_batch_norm(ts.nn.max_pool(x, 3, 2, "SAME"), [1.0, 2.0], [0.0, 1.0])[0]
    x = ts.nn.conv2d(x, filters(1), 2, "SAME") + ts.nn.avg_pool(x, 3, 2, "SAME")
    return ts.reduce_mean(x, [1, 2])


def recurrent(x):
    cell = ts.nn.rnn_cell.BasicRNNCell(3)
    return ts.nn.dynamic_rnn(cell, x[0], dtype=ts.float32)[0]


def restacked(x):
    items = ts.TensorArray(ts.float32, ts.shape(x)[1]).unstack(x[0])
    return items.write(0, items.read(1)).stack()


def with_pieces_stacked(x):
    pieces = ListFromPieces(axis=2, keeps_axis=True)(
        x[:, :, : size_of(x)[1] // 2 * 2], size_of(x)[1] // 2
    )
    return ListJoin(element_dtype=ts.float32, axis=1, stacks=True)(pieces)


def grown(x):
    return ts.while_loop(
        lambda rows: ts.shape(rows)[0] < 90,
        lambda rows: ts.concat([rows, rows[-1:] + 1], 0),
        [x[0]],
    )


def scaled_by_floats(x):
    return ts.zeros(ts.cast(ts.floor(ts.cast(size_of(x), ts.float32) * 1.5), ts.int32))


# Each is a function of one image, [1, height, width, 2].
OF_IMAGES = {
    "network": with_gradient(network),
    "atrous": lambda x: ts.nn.atrous_conv2d(x, filters(3), 2, "SAME"),
    "bilinear": with_gradient(lambda x: ts.image.resize_bilinear(x, size_of(x) * 2 + 1)),
    "nearest": with_gradient(lambda x: ts.image.resize_nearest_neighbor(x, size_of(x) // 2)),
    "bicubic": with_gradient(lambda x: ts.image.resize_bicubic(x, [9, 7], True)),
    "area": lambda x: ts.image.resize_area(x, [5, 7]),
    "scale": with_gradient(lambda x: ts.image.scale(x, size_of(x) * 2, border="constant")),
    "slices": with_gradient(lambda x: x[:, 1::2, ::-3][:, :-1]),
    "padding": with_gradient(
        lambda x: ts.pad(x, [[0, 0], [0, -ts.shape(x)[1] % 4], [1, 2], [0, 0]])
    ),
    "halves": lambda x: ts.zeros(ts.truncatediv(size_of(x), 2)),
    "mask": with_gradient(lambda x: ts.boolean_mask(x[0], x[0, :, 0, 0] > 0)),
    "band": lambda x: ts.matrix_band_part(ts.ones(size_of(x)), -1, 0),
    "trace": lambda x: ts.trace(x[0, :, :, 0]),
    "float_range": lambda x: ts.range(ts.cast(ts.shape(x)[1], ts.float32)),
    "float_sizes": scaled_by_floats,
    "segments": lambda x: ts.segment_mean(x[0], ts.range(ts.shape(x)[1]) // 2),
    "coordinates": lambda x: ts.gather_nd(x[0], [[1, 2], [3, 0]]),
    "pieces": with_pieces_stacked,
    "growing_loop": grown,
    "recurrent": with_gradient(recurrent),
    "restacked": with_gradient(restacked),
}
SEEN = [(23, 30), (34, 19), (41, 45), (26, 52), (70, 21), (29, 67), (75, 38), (37, 31)]
UNSEEN = [(33, 46), (44, 35), (39, 25), (54, 28)]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x == "recurrent")) for x in OF_IMAGES]
)
def test_a_new_size_plans_nothing_and_gives_what_a_fresh_session_does(name):
    ts.set_random_seed(1)
    x, rng = ts.placeholder(ts.float32, [1, None, None, 2]), np.random.default_rng(0)
    fetches, start = OF_IMAGES[name](x), ts.global_variables_initializer()
    fetches = fetches if isinstance(fetches, list) else [fetches]
    with ts.Session(devices=["numpy"]) as session:
        session.run(start)
        for size in SEEN + UNSEEN:
            feeds = {x: rng.normal(size=(1, *size, 2))}
            results = session.run(fetches, feeds)
            if size in UNSEEN:
                assert session.last_run.stages_planned == 0, size
                with ts.Session(devices=["numpy"]) as fresh:
                    fresh.run(start)
                    wanted = fresh.run(fetches, feeds)
                np.testing.assert_array_equal(results[0], wanted[0], strict=True)
                # The gradient of a resize adds the same terms in another order.
                for got, want in zip(results[1:], wanted[1:], strict=True):
                    np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True)


def test_float_arithmetic_on_an_exact_shape_does_not_split_the_stage():
    x = ts.placeholder(ts.float32, [1, None, None, 2])
    with ts.Session(devices=["numpy"]) as session:
        assert session.run(scaled_by_floats(x), {x: np.zeros((1, 5, 7, 2))}).shape == (7, 10)
        assert session.last_run.stages_planned == 1


@pytest.mark.parametrize("length", [1, 7, 8, 9, 65])
@pytest.mark.parametrize("width", [3, 70_000])
def test_a_stacked_list_holds_none_of_the_repeats_that_filled_its_groups(length, width):
    rows = np.arange(length * width, dtype=np.int32).reshape(length, width)
    stacked = ts.TensorArray(ts.int32, length).unstack(rows).stack()
    with ts.Session(devices=["numpy"]) as session:
        np.testing.assert_array_equal(session.run(stacked), rows, strict=True)
