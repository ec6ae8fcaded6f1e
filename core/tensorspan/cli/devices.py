"""`tensorspan devices`."""

from __future__ import annotations

import contextlib

from tensorspan.backend import discovery
from tensorspan.cli import options, terminal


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
    if as_json:
        terminal.print_json({"devices": rows, "set_aside": aside})
        return
    terminal.table(
        ["device", "type", "used", "description"],
        [
            [x["name"], x["type"], "by default" if x["automatic"] else "if named", x["description"]]
            for x in rows
        ],
    )
    terminal.say(*(f"{x['backend']} is set aside: {x['reason']}" for x in aside))
