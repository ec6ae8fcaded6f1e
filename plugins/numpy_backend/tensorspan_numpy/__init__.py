"""The numpy backend: the default on a CPU, and the fallback for every other device."""

from tensorspan.backend import Backend, Device, hookimpl
from tensorspan_numpy.device import NumpyDevice


class NumpyBackend(Backend):
    name = "numpy"
    priority = 10

    def devices(self) -> list[Device]:
        return [NumpyDevice()]


@hookimpl
def tensorspan_backend() -> Backend:
    return NumpyBackend()
