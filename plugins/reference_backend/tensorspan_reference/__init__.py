"""The reference backend: what each primitive means, as plain Python that can be run.

It works element by element, in double precision or in exact integers, and rounds each node's result
once. It declines every composite, so what it runs is the composite's definition.
"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from tensorspan.backend import EXTRA_DTYPES, Backend, Device, KernelDevice, hookimpl
from tensorspan_reference import elementwise, movement, reductions
from tensorspan_reference.grid import Grid


class ReferenceDevice(KernelDevice):
    description = "plain Python, element by element; slow, and the judge of the others"
    strict = True
    takes_sizes = True
    extra_dtypes = EXTRA_DTYPES
    kernels = elementwise.KERNELS | movement.KERNELS | reductions.KERNELS

    def upload(self, array: npt.NDArray[np.generic]) -> Grid:
        return Grid(array.dtype, array.shape, array.ravel().tolist())

    def download(self, buffer: Grid) -> npt.NDArray[np.generic]:
        return np.array(buffer.items, buffer.dtype).reshape(buffer.shape)


class ReferenceBackend(Backend):
    name = "reference"

    def devices(self) -> list[Device]:
        return [ReferenceDevice()]


@hookimpl
def tensorspan_backend() -> Backend:
    return ReferenceBackend()
