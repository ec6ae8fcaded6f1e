"""`tensorspan devices`."""

from __future__ import annotations

import contextlib

from tensorspan.backend import discovery
from tensorspan.cli import options, terminal

_NO_DRIVER = (
    "OpenCL found no driver. For a GPU, install its maker's driver.",
    "For the CPU on Linux x86-64, run: pip install pocl-binary-distribution",
    "Other systems are listed in docs/opencl.md.",
)


def devices(cluster: options.Cluster = "", as_json: options.Json = False) -> None:
    """List the devices, and say why any backend was set aside."""
    with contextlib.closing(discovery.connect(cluster)) as connected:
        present = [*discovery.list_devices(), *connected.devices]
    rows = [
        {
            "name": device.name,
            "backend": device.backend,
            "type": device.type,
            "description": device.description,
            "automatic": device.costs is not None and device.task is None,
        }
        for device in present
    ]
    aside = [{"backend": x.name, "reason": x.problem} for x in discovery.plugins() if x.problem]
    opencl = [x for x in discovery.plugins() if x.name == "opencl" and not x.problem]
    advice = _NO_DRIVER if opencl and not opencl[0].devices() else ()
    if as_json:
        terminal.print_json({"devices": rows, "set_aside": aside, "advice": advice})
        return
    terminal.table(
        ["device", "type", "used", "description"],
        [
            [x["name"], x["type"], "by default" if x["automatic"] else "if named", x["description"]]
            for x in rows
        ],
    )
    terminal.say(*(f"{x['backend']} is set aside: {x['reason']}" for x in aside), *advice)
