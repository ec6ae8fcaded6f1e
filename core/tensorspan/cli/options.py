"""The arguments that several commands take. Paths are strings, since they may be addresses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from tensorspan.errors import InvalidValueError, require

ModelPath = Annotated[
    str,
    Argument(metavar="MODEL", help="A GraphDef, SavedModel, checkpoint, .onnx or .tosa file."),
]
Signature = Annotated[str | None, Option(help="The signature of a SavedModel.")]
Feeds = Annotated[
    list[str] | None,
    Option(
        "--feed",
        metavar="[NAME=]FILE",
        help="An .npy or an image for one input, or an .npz.",
    ),
]
Fetches = Annotated[
    list[str] | None,
    Option("--fetch", metavar="NAME", help="An output or any tensor. Without any, all outputs."),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="[NAME=]1,28,28",
        help="The shape of an input that is not fed, or the size of a named dimension.",
    ),
]
Ranges = Annotated[
    list[str] | None,
    Option("--range", metavar="[NAME=]LOW,HIGH", help="The values of a random input or an image."),
]
Seed = Annotated[int, Option(help="For the inputs that are not fed.")]
Tolerances = Annotated[
    list[str] | None,
    Option("--tolerance", metavar="[NAME=]ERROR", help="The largest error allowed in an output."),
]
Devices = Annotated[
    list[str] | None, Option("--device", "-d", metavar="QUERY", help="Such as gpu or opencl:1.")
]
Fallback = Annotated[
    bool | None, Option("--fallback/--no-fallback", help="Use numpy for what the devices refuse.")
]
Pins = Annotated[
    list[str] | None,
    Option("--pin", metavar="PATTERN=DEVICE", help="Pin the ops whose names match a pattern."),
]
Precision = Annotated[
    str | None,
    Option(metavar="TYPE", help="Run matmuls, convolutions and attention in float16 or bfloat16."),
]
MemoryLimits = Annotated[
    list[str] | None,
    Option("--memory-limit", metavar="DEVICE=2GiB", help="The most memory to use on a device."),
]
Checkpoint = Annotated[
    str | None, Option(metavar="PREFIX", help="Take the variables' values from this checkpoint.")
]
Untrained = Annotated[
    bool, Option("--untrained", help="Without a checkpoint, use the variables' initial values.")
]
KeepDevices = Annotated[bool, Option("--keep-devices", help="Obey the file's device fields.")]
Cluster = Annotated[
    str, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers' devices are added.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def session_keywords(
    pins: Sequence[str] | None, precision: str | None, memory_limits: Sequence[str] | None
) -> dict[str, Any]:
    """Return the keywords of `Session` for `--pin`, `--precision` and `--memory-limit`."""
    limits = _pairs(memory_limits, "DEVICE=SIZE")
    return {
        "pins": _pairs(pins, "PATTERN=DEVICE"),
        "precision": precision,
        "memory_limits": {device: _byte_count(size) for device, size in limits.items()},
    }


def shapes(options: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """Read `--shape` options. If a name is repeated, its last shape holds."""
    return dict(map(_named_shape, options or ()))


def swept_shapes(options: Sequence[str] | None) -> list[dict[str, tuple[int, ...]]]:
    """Read `--shape` options as a sweep, whose nth size has the nth shape of each repeated name."""
    lists: dict[str, list[tuple[int, ...]]] = {}
    for name, shape in map(_named_shape, options or ()):
        lists.setdefault(name, []).append(shape)
    count = max(map(len, lists.values()), default=1)
    for name, each in lists.items():
        problem = f"'{name}' has {len(each)} shapes; give each name either one, or {count}"
        require(len(each) in (1, count), problem)
    return [{name: each[i % len(each)] for name, each in lists.items()} for i in range(count)]


def _named_shape(option: str) -> tuple[str, tuple[int, ...]]:
    name, _, text = option.rpartition("=")
    require(re.fullmatch(r"(\d+([,x]\d+)*)?", text), f"'{text}' is not a shape such as 1,28,28")
    return name, tuple(map(int, re.findall(r"\d+", text)))


def ranges(options: Sequence[str] | None) -> dict[str, tuple[float, float]]:
    """Read `--range` options."""
    named = _named_numbers(options, 2, "[NAME=]LOW,HIGH")
    return {name: (low, high) for name, (low, high) in named.items()}


def tolerances(options: Sequence[str] | None) -> dict[str, float]:
    """Read `--tolerance` options. One without a name gets the name "", for all other outputs."""
    return {name: limit for name, (limit,) in _named_numbers(options, 1, "[NAME=]ERROR").items()}


def _named_numbers(options: Sequence[str] | None, count: int, form: str) -> dict[str, list[float]]:
    named = {}
    for option in options or ():
        name, _, text = option.rpartition("=")
        try:
            named[name] = [float(number) for number in text.split(",")]
        except ValueError:
            named[name] = []
        require(len(named[name]) == count, f"'{option}' does not have the form {form}")
    return named


def _pairs(options: Sequence[str] | None, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for option in options or ():
        key, _, value = option.rpartition("=")
        require(key and value, f"'{option}' does not have the form {form}")
        require(pairs.setdefault(key, value) == value, f"'{key}' is given two different values")
    return pairs


def _byte_count(size: str) -> int:
    """Read a size such as 4096, 500MB or 1.5GiB. As in SI, 1 kB is 1000 bytes and 1 KiB is 1024."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", size.lower())
    if not match:
        raise InvalidValueError(f"'{size}' is not a size such as 500MB or 2GiB")
    number, prefix, is_binary = match.groups()
    power = " kmgt".index(prefix or " ")
    return int(float(number) * (1024 if is_binary else 1000) ** power)
