"""What PoCL, the usual driver for CPUs, needs in order to build and run kernels reliably."""

from __future__ import annotations

import functools
import multiprocessing.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Set
from contextlib import contextmanager

import pyopencl as cl

from tensorspan.errors import UnavailableError

FOLDER_VARIABLE = "POCL_CACHE_DIR"
_THREAD_VARIABLES = ("POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
# The one build that the `pocl` extra installs.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
# That build has a maths library for each of these sets of features, and links the first that the
# processor has. With each set go the processors that suit it, led by the library's own.
_PROCESSORS = {
    "AVX512F": "skylake-avx512 cascadelake cooperlake icelake-client icelake-server tigerlake "
    "rocketlake sapphirerapids knl knm",
    "AVX2 FMA3 F16C": "haswell broadwell skylake alderlake bdver4 znver1 znver2 znver3",
    "AVX XOP FMA4": "bdver1 bdver2 bdver3",
    "AVX F16C": "ivybridge btver2",
    "AVX": "sandybridge",
    "SSE41": "penryn",
    "SSSE3": "core2",
    "": "x86-64",
}
# Free space that must be left after a binary has been unpacked.
_SPARE_BYTES = 2**18


def is_pocl(device: cl.Device) -> bool:
    """Whether the device's driver is PoCL."""
    return device.platform.name == "Portable Computing Language"


@contextmanager
def starting() -> Iterator[None]:
    """Give PoCL our settings. List the devices inside this block, since it reads them then.

    PoCL's own cache has no size limit, a damaged file in it ends the process, and if it is
    read-only there are no devices. We keep binaries ourselves, so PoCL gets a temporary folder.
    """
    # Otherwise this process would compile each kernel again at its first launch, to no gain.
    os.environ["POCL_WORK_GROUP_SPECIALIZATION"] = "0"
    settings = {}
    if FOLDER_VARIABLE not in os.environ and (folder := _temporary_folder()):
        settings[FOLDER_VARIABLE] = folder.path
    if _has_every_core():
        # Threads that wake together often start on one core, and a short kernel is over by the
        # time that the system has moved one of them.
        settings["POCL_AFFINITY"] = "1"
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]


def _has_every_core() -> bool:
    """Whether pinning is safe. PoCL pins its nth thread to the nth core, even one denied to it."""
    if sys.platform != "linux" or any(name in os.environ for name in _THREAD_VARIABLES):
        return False
    return len(os.sched_getaffinity(0)) == os.cpu_count()


class _TemporaryFolder:
    """A folder that is deleted after the last `atexit` function, which may still run kernels."""

    def __init__(self, path: str) -> None:
        self.path, self._owner = path, os.getpid()
        if multiprocessing.parent_process():  # A forked worker ends without deleting its objects.
            multiprocessing.util.Finalize(None, self.__del__, exitpriority=0)

    def __del__(self) -> None:
        if self._owner == os.getpid():
            shutil.rmtree(self.path, ignore_errors=True)


@functools.cache
def _temporary_folder() -> _TemporaryFolder | None:
    """This process's folder, or None if the system has no such place from which code may run."""
    try:
        if sys.platform != "linux" or os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
            return None
        return _TemporaryFolder(tempfile.mkdtemp(prefix="tensorspan-"))
    except OSError:
        return None


def folder_for_builder() -> str | None:
    """A new folder for the files of one builder, which may be killed while it writes them."""
    if (folder := _temporary_folder()) is None:
        return None
    os.makedirs(folder.path, 0o700, exist_ok=True)  # noqa: PTH103
    return tempfile.mkdtemp(prefix="builder-", dir=folder.path)


def require_linker(device: cl.Device) -> None:
    """Name the cause if PoCL has no linker. PoCL itself would only abort."""
    if is_pocl(device) and sys.platform == "linux" and not shutil.which("ld"):
        raise UnavailableError(
            "PoCL needs the system's linker, `ld`, which is not on the PATH. Install binutils."
        )


def require_room(device: cl.Device, size: int) -> None:
    """Check that PoCL has room on disk to unpack a binary of `size` bytes.

    PoCL ignores a write that fails, and then ends the process when the kernel is launched.
    """
    if not is_pocl(device) or (temporary := _temporary_folder()) is None:
        return
    folder = os.environ.get(FOLDER_VARIABLE, temporary.path)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)  # noqa: PTH103
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(2 * size + _SPARE_BYTES))
    except OSError as error:
        raise UnavailableError(
            f"PoCL cannot write its kernels to {folder} ({error.strerror}). Free some space "
            "there, or set TMPDIR to another folder."
        ) from error


def stand_in_processor(device: cl.Device, features: Set[str]) -> str | None:
    """The processor that the `pocl` extra must compile for, or None if its own choice suits.

    Its compiler names the processor from the model number, and guesses for models newer than
    itself: `goldmont`, which has no AVX, for Intel's recent Cores, `znver3` for Zen 4, and
    `generic` for Zen 5. But its maths library is chosen by the real `features`. Kernels crash when
    the two disagree, and also when a virtual machine hides features that the model should have.
    """
    if device.platform.version != _WHEEL:
        return None
    suitable = next(
        names.split() for needs, names in _PROCESSORS.items() if set(needs.split()) <= features
    )
    is_suitable = device.version.endswith(tuple(f"-gnu-{name}" for name in suitable))
    return None if is_suitable else suitable[0]
