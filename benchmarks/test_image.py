"""`image.reduce` and `image.scale` on 4K frames that stay on an OpenCL device, beside OpenCV.

The device is the GPU if there is one. A row reads as its operation, dtype and channels.
One frame can take a GPU less time than a launch does, so it is also timed with 16 frames in a run.
"""

import numpy as np
import pytest

import tensorspan as ts

FRAME = 2160, 3840
REDUCTIONS = [
    (op, dim, dtype, channels, result)
    for op, dtype, channels, result in [
        ("sum", "uint8", 1, "int32"),
        ("avg", "uint8", 3, "uint8"),
        ("max", "uint8", 4, "uint8"),
        ("sum", "float32", 1, "float32"),
        ("min", "float32", 3, "float32"),
    ]
    for dim in (0, 1)
]
SCALINGS = [
    ("bilinear", "uint8", 3, (1440, 2560)),
    ("bilinear", "uint8", 1, (1440, 2560)),
    ("bilinear", "uint8", 4, (2880, 5120)),
    ("bilinear", "int16", 1, (1440, 2560)),
    ("bilinear", "float32", 3, (1440, 2560)),
    ("nearest", "uint8", 3, (1440, 2560)),
    ("nearest", "float32", 1, (2880, 5120)),
]


@pytest.fixture
def device():
    found = sorted(
        (d for d in ts.list_devices() if d.backend == "opencl"), key=lambda d: d.type != "GPU"
    )
    return found[0] if found else pytest.skip("there is no OpenCL device")


@pytest.fixture
def cv2():
    return pytest.importorskip("cv2")


def pixels(dtype, *shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype)


@pytest.fixture(params=[1, 16], ids="{} at once".format)
def clip(request, device):
    """`clip(dtype, channels)` gives the frames of one run."""
    if request.param > 1 and device.type != "GPU":
        pytest.skip("a CPU spends its time on the pixels, even for one frame")

    def frames(dtype, channels):
        first = pixels(dtype, *FRAME, channels)
        return [np.roll(first, shift, 0) for shift in range(request.param)]

    return frames


def resident(device, function, arrays):
    """A call that runs `function` on a copy of each array that is already on the device."""
    with ts.Graph().as_default():
        session = ts.Session(devices=[device], fallback=False)
        feeds = {ts.placeholder(x.dtype, x.shape): session.put(x, device) for x in arrays}
        results = [function(source) for source in feeds]
    return lambda: session.run(results, feeds, download=False)


@pytest.mark.parametrize("contender", ["tensorspan", "OpenCV"])
@pytest.mark.parametrize(("op", "dim", "dtype", "channels", "result"), REDUCTIONS)
def test_reduce(measure, device, cv2, clip, contender, op, dim, dtype, channels, result):
    frames, kind = clip(dtype, channels), getattr(cv2, f"REDUCE_{op.upper()}")
    depth = {"uint8": cv2.CV_8U, "int32": cv2.CV_32S, "float32": cv2.CV_32F}[result]

    def call():
        return [cv2.reduce(frame, dim, kind, dtype=depth) for frame in frames]

    if contender == "tensorspan":
        answers = call()
        call = resident(device, lambda x: ts.image.reduce(x, dim, op, result), frames)
        for got, wanted in zip(call(), answers, strict=True):
            np.testing.assert_allclose(got.numpy().ravel(), wanted.ravel(), atol=op == "avg")
    measure(f"reduce {op} dim={dim} {dtype}x{channels}, {len(frames)} at once", contender, call)


@pytest.mark.parametrize("contender", ["tensorspan", "OpenCV"])
@pytest.mark.parametrize(("interpolation", "dtype", "channels", "size"), SCALINGS)
def test_scale(measure, device, cv2, clip, contender, interpolation, dtype, channels, size):
    frames = clip(dtype, channels)
    # OpenCV's plain nearest samples at the top left, and its bilinear at the center.
    method, sampling = {
        "bilinear": (cv2.INTER_LINEAR, "center"),
        "nearest": (cv2.INTER_NEAREST, "top_left"),
    }[interpolation]

    def call():
        return [cv2.resize(frame, size[::-1], interpolation=method) for frame in frames]

    if contender == "tensorspan":
        answers, batch = np.stack(call()), [np.stack(frames)]
        call = resident(device, lambda x: ts.image.scale(x, size, interpolation, sampling), batch)
        # OpenCV rounds integers, where `scale` truncates them.
        assert np.abs(call()[0].numpy().ravel().astype(np.float32) - answers.ravel()).max() <= 1
    row = f"scale {interpolation} to {size[0]}p {dtype}x{channels}, {len(frames)} at once"
    measure(row, contender, call)


@pytest.mark.parametrize("contender", ["dim=1", "dim=0", "copy"])
def test_reduce_against_copy(measure, benchmark, device, contender):
    """A copy moves each byte twice, so at equal times a reduction has half of its bandwidth."""
    frames = 16 if device.type == "GPU" else 2
    rows = pixels("float32", frames * FRAME[0], FRAME[1], 1)
    functions = {
        "dim=1": lambda x: ts.image.reduce(x, 1, "sum"),
        "dim=0": lambda x: ts.image.reduce(x, 0, "sum"),
        "copy": ts.negative,  # An identity would move nothing.
    }
    row = f"reduce sum of {frames} float32 frames"
    seconds = measure(row, contender, resident(device, functions[contender], [rows]))
    benchmark.extra_info["GB/s"] = rows.nbytes * (1 + (contender == "copy")) / seconds / 1e9
