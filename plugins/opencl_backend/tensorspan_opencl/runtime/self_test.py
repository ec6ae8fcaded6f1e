"""A small test of a driver, which runs in a child process before the driver is trusted.

A driver can list a device and still crash on its first kernel. The verdict is kept in the cache on
disk, for each driver and processor, so the test normally runs once on a machine.
"""

from __future__ import annotations

import signal
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from tensorspan.errors import UnavailableError
from tensorspan_opencl.runtime import builders, drivers, pocl
from tensorspan_opencl.runtime.binary_cache import BinaryCache

# Calls that pass wide vectors to the maths library crash if the compiler mistakes the processor.
_SOURCE = """
__kernel void self_test(__global float16 *rows) {
  float16 x = rows[get_global_id(0)];
  rows[get_global_id(0)] = exp(x) + log(x) * sqrt(x) + floor(4.0f * x) / x;
}
"""
_ENTRY, _PASSED = "self_test", "passed"
# A full disk or a lack of memory ends a process with other signals than these.
_BAD_CODE = (-signal.SIGSEGV, -signal.SIGILL, -signal.SIGFPE)


@dataclass(frozen=True)
class Failure:
    """Why a device did not pass."""

    reason: str
    is_lasting: bool
    """Whether its kernel crashed or was wrong. Other troubles, such as a full disk, may pass."""


def failure_of(device: cl.Device) -> Failure | None:
    """Test the device, unless its verdict is remembered. None means that it passed."""
    cache = BinaryCache(drivers.cache_key(device))
    entry = cache.find(_ENTRY)
    verdict = (cache.load(entry) or b"").decode() if entry else ""
    if not verdict.startswith((_PASSED, "a test kernel")):
        try:
            verdict = _test(device)
        except (builders.BuildError, UnavailableError) as error:
            return Failure(f"a test kernel could not be built and run: {error}", is_lasting=False)
        cache.save(verdict.encode(), [_ENTRY])
    return None if verdict == _PASSED else Failure(verdict, is_lasting=True)


def _test(device: cl.Device) -> str:
    pocl.require_linker(device)
    pocl.require_room(device, 0)
    binary = builders.request(device, _SOURCE)
    x = np.linspace(0.51, 1.99, 64, dtype=np.float32).reshape(4, 16)
    try:
        result = builders.request(device, binary, x)
    except builders.Crashed as error:
        if error.status not in _BAD_CODE:
            raise
        return f"a test kernel crashed: {error}"
    expected = np.exp(x) + np.log(x) * np.sqrt(x) + np.floor(4 * x) / x
    return _PASSED if np.allclose(result, expected, 1e-3) else "a test kernel gave wrong numbers"
