"""The ops on images. `reduce` and `scale` are held to their definitions."""

import io
import itertools
import math
import sys

import numpy as np
import pytest

import tensorspan as ts
from tests.recorded.compare import assert_as_recorded
from tests.recorded.probe import lines


def pixels(dtype, *shape):
    low = 0 if np.dtype(dtype).kind == "u" else -100
    return np.random.default_rng(0).integers(low, 127, shape).astype(dtype)


def applied(function, image, device="numpy"):
    source = ts.placeholder(image.dtype, [None] * image.ndim)
    with ts.Session(devices=[device], fallback=False) as session:
        return session.run(function(source), {source: image})


@pytest.mark.parametrize("device", ["numpy", "reference"])
@pytest.mark.parametrize("line", lines("image"))
def test_op_is_as_in_tensorflow(line, device):
    assert_as_recorded("image", line, device)


REDUCTIONS = {"sum": np.sum, "avg": np.mean, "max": np.max, "min": np.min}


def reduced(image, dim, op, dtype):
    exact = REDUCTIONS[op](image.astype(np.float64), dim, keepdims=True)
    if np.dtype(dtype).kind != "f":
        exact = np.rint(exact).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return exact.astype(dtype)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize(("dim", "channels"), [(0, 3), (1, 1)])
@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        *[("uint8", wanted) for wanted in (None, "int32", "float32", "float64")],
        *[("int8", None), ("int16", "uint8"), ("uint16", "float32"), ("int32", None)],
        *[("float16", None), ("float16", "float32"), ("float32", "float64"), ("float32", "int8")],
    ],
)
def test_reduce(op, dim, channels, given, wanted):
    image = pixels(given, 6, 10, channels)
    found = applied(lambda x: ts.image.reduce(x, dim, op, wanted), image)
    np.testing.assert_allclose(found, reduced(image, dim, op, wanted or given), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("image", "op", "wanted"),
    [
        (np.uint8([[[0], [1]], [[1], [2]], [[255], [255]]]), "avg", [0, 2, 255]),
        (np.int8([[[-1], [0]], [[-2], [-1]]]), "avg", [0, -2]),
        (np.full((1, 3, 1), 2**31 - 1, np.int32), "avg", [2**31 - 1]),
        (np.ones((1, 4098, 1), np.float16), "sum", [4096]),  # In float16 it would stop at 2048.
        (np.full((1, 2, 1), 60000, np.float16), "avg", [60000]),
        (np.float16([[[1], [np.nan]], [[-np.inf], [-2]]]), "max", [np.nan, -2]),
    ],
)
def test_reduce_at_the_limits(device, image, op, wanted):
    found = applied(lambda x: ts.image.reduce(x, 1, op), image, device)
    np.testing.assert_array_equal(found.ravel(), np.array(wanted, image.dtype), strict=True)


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
@pytest.mark.parametrize(("dim", "op"), [(0, "sum"), (0, "min"), (1, "avg")])
def test_reduce_of_lines_that_are_cut_into_parts(device, dim, op):
    image = pixels("uint8", 301, 1403, 3)
    found = applied(lambda x: ts.image.reduce(x, dim, op, "int32"), image, device)
    np.testing.assert_array_equal(found, reduced(image, dim, op, "int32"), strict=True)


def scaled(images, size, interpolation, sampling, border, constant_value, align_corners):
    """Arm Compute Library's geometry, a pixel at a time."""

    def taps(i, length, count):
        ratio = (length - 1) / (count - 1) if align_corners and count > 1 else length / count
        half = 0.5 * (sampling == "center")
        if interpolation == "nearest":
            return [(min(math.floor((i + half) * ratio + 0.5 * align_corners), length - 1), 1)]
        first, share = divmod((i + half) * ratio - half, 1)
        return [(int(first), 1 - share), (int(first) + 1, share)]

    how = {"mode": "edge"} if border == "replicate" else {"constant_values": constant_value}
    framed = np.pad(images.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)], **how)
    result = np.zeros((len(images), *size, images.shape[3]))
    for place in np.ndindex(*size):
        for (y, a), (x, b) in itertools.product(*map(taps, place, images.shape[1:3], size)):
            result[:, *place] += framed[:, y + 1, x + 1] * a * b
    return result


@pytest.mark.parametrize("size", [(11, 13), (2, 3), (1, 1)])
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("border", ["replicate", "constant"])
@pytest.mark.parametrize(
    ("sampling", "corners"), [("center", False), ("top_left", False), ("top_left", True)]
)
def test_scale(size, interpolation, border, sampling, corners):
    images = pixels("float32", 2, 5, 8, 3)
    options = size, interpolation, sampling, border, 40, corners
    found = applied(lambda x: ts.image.scale(x, *options), images)
    np.testing.assert_allclose(found, scaled(images, *options), atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "channels", "border"),
    [("uint8", 3, "constant"), ("int16", 1, "replicate"), ("float16", 4, "replicate")],
)
def test_scale_rounds_once_and_truncates_integers(device, dtype, channels, border):
    images = pixels(dtype, 2, 5, 9, channels)
    options = (10, 36), "bilinear", "center", border, 99, False  # Exact in float32.
    found = applied(lambda x: ts.image.scale(x, *options), images, device)
    np.testing.assert_array_equal(found, scaled(images, *options).astype(dtype), strict=True)


def test_scale_leaves_a_flat_image_flat():
    images = np.full((1, 7, 5, 1), 255, np.uint8)
    found = applied(
        lambda x: ts.image.scale(x, (23, 19), border="constant", constant_value=255), images
    )
    assert (found == 255).all()


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ts.image.scale(x, (50, 70), border="constant"),
        lambda x: ts.image.scale(x, (50, 70), "nearest"),
        lambda x: ts.image.resize_bilinear(x, (50, 70)) / 255,
    ],
)
def test_sampling_is_one_kernel(device, function):
    source = ts.placeholder(ts.uint8, [1, 30, 40, 3])
    with ts.Session(devices=[device], fallback=False, profile_enabled=True) as session:
        session.run(function(source), {source: pixels("uint8", 1, 30, 40, 3)})
        assert len(session.last_run.kernels) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ts.image.reduce(x[0], 2, "sum"), "dim must be 0"),
        (lambda x: ts.image.reduce(x[0], 0, "mean"), "not 'mean'"),
        (lambda x: ts.image.reduce(x, 0, "sum"), r"\[height, width, channels\]"),
        (lambda x: ts.image.reduce(x[0], 0, "sum", "bool"), "not on bool"),
        (lambda x: ts.image.reduce(np.ones((0, 2, 1)), 0, "max"), "without pixels"),
        (lambda x: ts.image.scale(x[0], (2, 2)), "rank 4"),
        (lambda x: ts.image.scale(x, (2, 0)), "must be positive"),
        (lambda x: ts.image.scale(x, (2, 2, 2)), "2 elements"),
        (lambda x: ts.image.scale(x, (2, 2), "area"), "not 'area'"),
        (lambda x: ts.image.scale(x, (2, 2), align_corners=True), "top_left"),
        (lambda x: ts.image.scale(x, (2, 2), constant_value=300), "300 does not fit in uint8"),
        (lambda x: ts.image.scale(ts.cast(x, ts.int32), (2, 2)), "int32 is too wide"),
        (lambda x: ts.image.crop_and_resize(x, [[0.0, 0, 1, 1]], [1], (2, 2)), r"box_ind\[0\] = 1"),
    ],
)
def test_refusal_says_what_is_wrong(build, message):
    with pytest.raises(ts.errors.Error, match=message):
        applied(build, pixels("uint8", 1, 3, 3, 1))


@pytest.mark.parametrize(
    ("mode", "format"), [("P", "PNG"), ("P", "GIF"), ("CMYK", "JPEG"), ("1", "BMP")]
)
def test_other_kinds_of_file_decode_to_their_colours(mode, format):
    image, file = pytest.importorskip("PIL.Image").new("RGB", (3, 2), "white"), io.BytesIO()
    image.convert(mode).save(file, format)
    found = applied(lambda x: ts.image.decode_jpeg(x, 3), np.array(file.getvalue(), object))
    np.testing.assert_array_equal(found, np.full((2, 3, 3), 255, np.uint8), strict=True)


def test_codecs_name_the_extra_that_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ts.errors.UnimplementedError, match="pip install pillow simplejpeg"):
        applied(ts.image.encode_png, pixels("uint8", 2, 2, 1))
