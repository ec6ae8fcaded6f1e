"""Residents: the values of a run, each with its copies on the host and on devices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorspan._engine.planner.blame import backend_fault
from tensorspan.backend.device import Buffer, Device
from tensorspan.backend.shapes import show
from tensorspan.dtypes import NDArray, NumpyDType, with_plain_bools
from tensorspan.errors import InternalError

HOST = "host"


class Resident:
    """One version of a tensor, with copies on any number of devices.

    `Session.put` and `Session.run(..., download=False)` give residents, and any run can be fed one
    without a transfer. A resident's *home* is its host array if it has one, and else its first
    copy. The other copies are *spare*, and may be evicted.
    """

    __slots__ = ("__weakref__", "copies", "dtype", "host", "may_overwrite", "outlives_run", "shape")

    def __init__(
        self,
        dtype: NumpyDType,
        shape: tuple[int, ...],
        host: NDArray | None,
        copies: dict[Device, Buffer],
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.host = host
        self.copies = copies
        # `TransferCache.keep` states the rule for these two.
        self.outlives_run = False
        self.may_overwrite = False

    @classmethod
    def on_host(cls, array: NDArray) -> Resident:
        """A resident that shares the memory of a numpy array."""
        return cls(array.dtype, array.shape, with_plain_bools(array), {})

    @property
    def device(self) -> str:
        """The name of the first device that holds it."""
        return next((device.name for device in list(self.copies)), HOST)

    @property
    def nbytes(self) -> int:
        """The size of one copy."""
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def home(self) -> Device | None:
        """The device whose copy is never evicted, or None if the host has the value."""
        if self.host is not None:
            return None
        first, *_ = self.copies  # This is one step, since another thread may be evicting.
        return first

    def numpy(self) -> NDArray:
        """A copy of the value, as a numpy array."""
        if self.host is not None:
            return self.host.copy()
        first, *_ = self.copies
        return self.taken_from(first, shared=False)

    def taken_from(self, home: Device, shared: bool) -> NDArray:
        """The value from a device that holds it. If `shared`, it may be the buffer's memory."""
        try:
            buffer = self.copies[home]
            array = np.asarray(home.lend(buffer) if shared else home.download(buffer))
        except Exception as error:
            backend_fault(home, "download a value", error)
        if array.shape != self.shape or array.dtype != self.dtype:
            raise InternalError(
                f"the backend '{home.backend}' gave {array.dtype}{show(array.shape)} on "
                f"{home.name} for a value that is {self.dtype}{show(self.shape)}"
            )
        return array

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Resident {self.dtype}{show(self.shape)} on {self.device}>"
