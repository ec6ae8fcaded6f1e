"""The lock under which a device's queue and memory are used."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import pyopencl as cl

from tensorspan.errors import ResourceExhaustedError, UnavailableError
from tensorspan_opencl.runtime import drivers

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class DriverLock:
    """Admits one thread at a time to a device, and turns the driver's errors into ours.

    The thread that holds the lock may enter again, as it does when a signal handler or a finalizer
    runs a session in the middle of a call. Whatever runs under the lock must allow for that.
    """

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.RLock()

    def call(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Call `function` with the lock held.

        This class is no context manager, because Ctrl-C can interrupt an `__enter__` or `__exit__`
        that is written in Python, and the lock would then be held for ever.
        """
        if drivers.is_forked:
            drivers.require_same_process()
        try:
            with self._lock:
                return function(*arguments)
        except cl.Error as error:
            if drivers.is_exhaustion(error):
                raise ResourceExhaustedError(
                    f"{self._name} is out of memory or other resources ({error}). Use a smaller "
                    "batch, or another device."
                ) from error
            raise UnavailableError(f"the OpenCL driver of {self._name} failed: {error}") from error
