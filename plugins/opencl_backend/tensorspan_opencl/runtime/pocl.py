"""Getting PoCL, the usual driver for CPUs, to build kernels reliably."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.util import Finalize

import pyopencl as cl

from tensorspan.errors import UnavailableError

# The one build that the `pocl` extra installs, and where its devices keep the processor's name.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_NAME_OFFSET = 0x280
# By the int32 lanes of a vector: the processors that the wheel's maths libraries were built for.
_STAND_INS = {16: b"skylake-avx512", 8: b"haswell"}
_FOLDER_VARIABLE = "POCL_CACHE_DIR"
_THREAD_VARIABLES = ("POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


@contextmanager
def starting() -> Iterator[None]:
    """List the devices inside this block, since PoCL reads its settings then.

    Its own cache has no size limit, a damaged file there ends the process, and if it is read-only
    there are no devices. We keep binaries ourselves, so PoCL gets a folder for this process alone.
    """
    # Or else each kernel is compiled again at its first launch, and is no faster for it.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    settings = {}
    if _FOLDER_VARIABLE not in os.environ and (folder := _temporary_folder()):
        settings[_FOLDER_VARIABLE] = folder
    if _has_every_core():
        # Threads that wake together often start on one core, and a short kernel is over by the
        # time that one has been moved.
        settings["POCL_AFFINITY"] = "1"
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]


def _has_every_core() -> bool:
    """PoCL pins its nth thread to the nth core, which suits no process that is given only some."""
    if sys.platform != "linux" or any(name in os.environ for name in _THREAD_VARIABLES):
        return False
    return len(os.sched_getaffinity(0)) == os.cpu_count()


def _temporary_folder() -> str | None:
    """None if the system has no such place from which code may be run."""
    try:
        if sys.platform != "linux" or os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
            return None
        folder = tempfile.mkdtemp(prefix="tensorspan-")
    except OSError:
        return None
    # Unlike atexit, this also runs in a worker of multiprocessing, and never in a forked child.
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
    return folder


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def require_linker(device: cl.Device) -> None:
    """Without a linker, PoCL ends the whole process at its first kernel."""
    if is_pocl(device) and sys.platform == "linux" and not shutil.which("ld"):
        raise UnavailableError(
            "PoCL needs the system's linker, `ld`, which is not on the PATH. Install binutils."
        )


def name_processor(device: cl.Device) -> None:
    """Let the wheel build kernels on a processor that is newer than its compiler.

    It calls Zen 5 "generic", and then refuses that name. It takes Zen 4 for Zen 3, which lacks the
    AVX-512 of the maths library that it links, and then crashes on some kernels. Later versions of
    PoCL use an older processor with the same vectors. This one has no setting for that, so we
    change the name in the device's own record.
    """
    if device.platform.version != _WHEEL:
        return
    lanes, believed = device.native_vector_width_int, device.version.rpartition("-")[2]
    if believed != "generic" and (believed, lanes) != ("znver3", 16):
        return
    name = ctypes.c_char_p.from_address(device.int_ptr + _NAME_OFFSET)
    if name.value == believed.encode():
        duplicate = ctypes.CDLL(None).strdup  # The driver owns the string, and may free it.
        duplicate.restype = ctypes.c_void_p
        name.value = duplicate(_STAND_INS.get(lanes, b"x86-64"))
