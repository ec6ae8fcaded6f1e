"""The arguments that several commands take. Paths are strings, since they may be addresses."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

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
