"""`ts.config`: the machine's devices, as TensorFlow lists them."""

from __future__ import annotations

from typing import NamedTuple

from tensorspan.backend import queries

__all__ = ["PhysicalDevice", "list_physical_devices"]


class PhysicalDevice(NamedTuple):
    """A device under TensorFlow's name for it, such as "/physical_device:GPU:0"."""

    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """Return the CPU and the GPUs, or only those of one type. `ts.list_devices` tells more."""
    found = []
    for kind in ("CPU", "GPU"):
        if device_type in (None, kind):
            count = 1 if kind == "CPU" else len(queries.matching(queries.Query(type=kind)))
            found += [PhysicalDevice(f"/physical_device:{kind}:{i}", kind) for i in range(count)]
    return found
