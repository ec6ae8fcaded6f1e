"""The program that a builder runs. `builders.py` starts it, and says why it exists.

This file is run by its path and imports nothing of tensorspan, so that it starts quickly. It reads
pickled requests from its standard input. It prints each reply on a line that starts with `MARKER`,
among whatever the driver prints.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import faulthandler
import functools
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

MARKER = b"\ntensorspan builder replies: "
# A builder holds some hundreds of MB, on a GPU too, so it ends once builds have stopped coming.
_IDLE_SECONDS = 60
# Where a device of the `pocl` extra keeps the name of the processor that it compiles for.
_NAME_OFFSET = 0x280


def identity(device: cl.Device) -> tuple[str, ...]:
    """Name a device's model and its driver, in the same words in every process."""
    platform = device.platform
    return (platform.name, platform.version, device.name, device.version, device.driver_version)


def devices_with(wanted: tuple[str, ...], platform: cl.Platform) -> list[cl.Device]:
    """The platform's devices that have this identity. One that does not answer is left out."""
    found = []
    with contextlib.suppress(cl.Error):  # A platform without devices reports an error too.
        for device in platform.get_devices():
            with contextlib.suppress(cl.Error):
                found += [device] if identity(device) == wanted else []
    return found


def build(context: cl.Context, device: cl.Device, code: str | bytes, options: Sequence[str]) -> Any:
    """Build source text, or load a binary, and return the program.

    This goes beneath `cl.Program.build`, which reports the compiler's log as a Python warning.
    No thread can silence such a warning without silencing the other threads.
    """
    arguments = (code,) if isinstance(code, str) else ([device], [code])
    program = cl._cl._Program(context, *arguments)
    try:
        program._build(" ".join(options).encode(), [device])
    except cl.Error as error:
        log = program.get_build_info(device, cl.program_build_info.LOG)
        raise cl.RuntimeError(f"{error}\n{log}") from None
    return program


def rename_processor(device: cl.Device, name: str | None) -> None:
    """Make the `pocl` extra compile for the processor that `pocl.stand_in_processor` chose.

    That build of PoCL has no setting for this, so we change the name in the device's own record.
    """
    if name is None:
        return
    recorded = ctypes.c_char_p.from_address(device.int_ptr + _NAME_OFFSET)
    if device.version.encode().endswith(b"-" + (recorded.value or b"")):
        duplicate = ctypes.CDLL(None).strdup  # The driver owns the string, and may free it.
        duplicate.restype = ctypes.c_void_p
        recorded.value = duplicate(name.encode())


@functools.cache
def _open(wanted: tuple[str, ...], number: int, processor: str | None) -> cl.Context:
    """Open the device with this number among those that have the `wanted` identity."""
    device = next(filter(None, (devices_with(wanted, x) for x in cl.get_platforms())))[number]
    rename_processor(device, processor)
    return cl.Context([device])


def _run(context: cl.Context, program: Any, data: NDArray[Any]) -> NDArray[Any]:
    """Run a program's only kernel, with one work item for each row of `data`, which it changes."""
    queue, (kernel,) = cl.CommandQueue(context), program.all_kernels()
    memory = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
    kernel.set_arg(0, memory)
    cl.enqueue_nd_range_kernel(queue, kernel, (len(data),), (1,))
    result = np.empty_like(data)
    cl.enqueue_copy(queue, result, memory)
    return result


def _answer(
    address: tuple[Any, ...],
    code: str | bytes | None,
    options: Sequence[str],
    data: NDArray[Any] | None,
) -> tuple[str, Any] | None:
    """Serve one request. The reply is an outcome, and then the result or the driver's message.

    A request without code only opens the device, and gets no reply.
    """
    try:
        context = _open(*address)
    except (cl.Error, StopIteration, IndexError) as error:
        return None if code is None else ("unreachable", str(error) or "it is not listed there")
    if code is None:
        return None
    try:
        program = build(context, context.devices[0], code, options)
        if data is not None:
            # Some cards admit one process at a time, and the parent has yet to open this one.
            _open.cache_clear()
            return "done", _run(context, program, data)
        if isinstance(code, bytes):
            return "done", None
        # PoCL generates and links its machine code here, and includes that code in the binary.
        return "done", bytes(program.get_info(cl.program_info.BINARIES)[0])
    except cl.Error as error:
        return "failed", str(error)


def _end_with_parent(lifeline: int) -> None:
    """Have Linux end this process and its linker as soon as the parent's end of a pipe closes.

    A thread could not do this, since a compiler may hold Python's global lock for minutes.
    """
    import fcntl

    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    """Serve requests until the parent ends, or until none has come for a while."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for lifeline in sys.argv[1:]:
        _end_with_parent(int(lifeline))
    while True:
        retirement = threading.Timer(_IDLE_SECONDS, os._exit, [0])
        retirement.start()
        try:
            seconds, *request = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
        retirement.cancel()
        # The parent normally ends a compiler that hangs. This is for when the parent cannot.
        faulthandler.dump_traceback_later(2 * seconds, exit=True)
        reply = _answer(*request)
        faulthandler.cancel_dump_traceback_later()
        if reply:
            sys.stdout.buffer.write(MARKER + base64.b64encode(pickle.dumps(reply)) + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
