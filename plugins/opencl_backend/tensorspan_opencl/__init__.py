"""The OpenCL backend: a small compiler from programs to fused kernels. See `docs/opencl.md`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan.backend import Backend, Device, hookimpl


class OpenCLBackend(Backend):
    """Offers a device for each one that the installed OpenCL drivers list."""

    name = "opencl"
    priority = 20

    def devices(self) -> Sequence[Device]:
        """List the devices of every driver."""
        # These imports wait until now, because pyopencl is slow to import.
        from tensorspan_opencl.runtime.device import OpenCLDevice
        from tensorspan_opencl.runtime.drivers import find_devices

        return [OpenCLDevice(device) for device in find_devices()]


@hookimpl
def tensorspan_backend() -> Backend:
    """Register the backend with tensorspan."""
    return OpenCLBackend()
