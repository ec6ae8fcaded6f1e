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
    Option("--feed", metavar="[NAME=]FILE", help="An .npy file for one input, or an .npz by name."),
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
