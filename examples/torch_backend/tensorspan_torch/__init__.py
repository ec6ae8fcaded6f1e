"""PyTorch's CUDA and CPU devices as a tensorspan backend."""

from tensorspan.backend import Backend, Device, hookimpl


class TorchBackend(Backend):
    name = "torch"

    def devices(self) -> list[Device]:
        # Every session loads every plugin, so PyTorch is imported only when it is asked for.
        from tensorspan_torch.device import all_devices

        return all_devices()


@hookimpl
def tensorspan_backend() -> Backend:
    return TorchBackend()
