"""The OpenCL backend: a small compiler from programs to fused kernels. See `docs/opencl.md`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan.backend import Backend, Device, hookimpl


class OpenCLBackend(Backend):
    name = "opencl"
    priority = 20

    def devices(self) -> Sequence[Device]:
        # Importing pyopencl is slow, and loads the drivers.
        from tensorspan_opencl.runtime.device import OpenCLDevice
        from tensorspan_opencl.runtime.drivers import find_devices

        return [OpenCLDevice(device) for device in find_devices()]


@hookimpl
def tensorspan_backend() -> Backend:
    return OpenCLBackend()
