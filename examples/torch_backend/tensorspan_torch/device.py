"""A device whose buffers are PyTorch tensors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorspan.backend import Device, KernelDevice, Node
from tensorspan_torch.kernels import KERNELS

# PyTorch can store these but has few kernels for them, or rounds more often than it may.
WIDER = {torch.uint16: torch.int64, torch.uint32: torch.int64, torch.float16: torch.float32}
# The other ops give the dtype of their first operand, or of their last if they are `select`.
OWN_DTYPE = {"full", "iota", "cast", "argmax", "argmin", "argsort", "is_nan", "is_inf"}
OWN_DTYPE |= {"equal", "not_equal", "less", "less_equal"}


def run(op: str, kernel: Callable[..., Any], *operands: torch.Tensor, **attrs: Any) -> Any:
    wide = [x.to(WIDER.get(x.dtype, x.dtype)) for x in operands]
    if op.startswith("shift"):  # The limit comes from the dtype before it was widened.
        wide[1] = wide[1].clamp(0, 8 * operands[0].element_size() - 1)
    try:
        result = kernel(*wide, **attrs)
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error
    return result if op in OWN_DTYPE else result.to(operands[-1 if op == "select" else 0].dtype)


class TorchDevice(KernelDevice):
    # The kernels read shapes from their operands, and `KernelDevice` gives them attributes with
    # the sizes of each call filled in. So one program can serve inputs of any size.
    takes_sizes = True

    def __init__(self, place: torch.device, name: str) -> None:
        self.place = place
        self.type = "GPU" if place.type == "cuda" else "CPU"
        self.description = f"PyTorch {torch.__version__} on {name}"
        placed = {op: functools.partial(KERNELS[op], device=place) for op in ("full", "iota")}
        self.kernels = {op: functools.partial(run, op, f) for op, f in (KERNELS | placed).items()}

    def supports(self, node: Node) -> bool | str:
        if node.op == "conv2d" and node.output.dtype.kind != "f":
            return "PyTorch convolves only floats"
        return super().supports(node)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.place)

    def download(self, buffer: torch.Tensor) -> np.ndarray:
        return buffer.cpu().numpy().copy()

    def wait(self) -> None:
        if self.type == "GPU":
            torch.cuda.synchronize(self.place)


def all_devices() -> list[Device]:
    cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    gpus = [TorchDevice(card, torch.cuda.get_device_name(card)) for card in cards]
    return [*gpus, TorchDevice(torch.device("cpu"), "the CPU")]
