"""Gives a program the packed copies of its constant weights. See `compiler.packing`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorspan.backend import Array, Device, Executable, KernelTime
from tensorspan_opencl.compiler.packing import Packing
from tensorspan_opencl.runtime.memory import Buffer


class WithPackedWeights(Executable):
    """Calls `kernels` with a packed copy for each of `copies`, after the program's own inputs.

    A copy belongs to the buffer that it was made from. So all programs share it, and it is freed
    with that buffer. It cannot go stale, because a buffer's contents never change.
    """

    def __init__(
        self, device: Device, kernels: Executable, input_count: int, copies: Sequence[Array]
    ) -> None:
        self.launches, self.builds = kernels.launches, kernels.builds
        self._device, self._kernels, self._input_count = device, kernels, input_count
        self._copies = [(x.attrs["copy_of"], x.attrs["packing"]) for x in copies]

    def __call__(self, *arguments: Any) -> Sequence[Buffer]:
        return self._kernels(*self._completed(arguments))

    def profile(self, *arguments: Any) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """Return the outputs of a call, and the time of each kernel."""
        return self._kernels.profile(*self._completed(arguments))

    def _completed(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        copies = [self._packed(arguments[place], packing) for place, packing in self._copies]
        return *arguments[: self._input_count], *copies, *arguments[self._input_count :]

    def _packed(self, weights: Buffer, packing: Packing) -> Buffer:
        if weights.packed is None:
            weights.packed = {}
        if (copy := weights.packed.get(packing)) is None:
            array = packing.apply(self._device.lend(weights))
            copy = weights.packed[packing] = self._device.upload(array)
        return copy
