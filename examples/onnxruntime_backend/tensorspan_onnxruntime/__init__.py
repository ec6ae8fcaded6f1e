"""onnxruntime's execution providers as a tensorspan backend, which compiles programs to ONNX."""

import os

from tensorspan.backend import Backend, Device, hookimpl


class OnnxRuntimeBackend(Backend):
    """One device for each execution provider that computes on this machine."""

    name = "onnxruntime"
    contract_version = 2  # It declines programs when it compiles them.

    def devices(self) -> list[Device]:
        """Import onnxruntime, and return its providers in its own order of preference."""
        # A script that merely lists its devices must not start sending usage reports.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from tensorspan_onnxruntime.device import all_devices

        return all_devices()


@hookimpl
def tensorspan_backend() -> Backend:
    """Give tensorspan the backend."""
    return OnnxRuntimeBackend()
