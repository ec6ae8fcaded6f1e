"""Builders: child processes that run a driver's compiler.

A compiler can crash, abort on a full disk, or run for minutes without heeding Ctrl-C. In a child,
a crash is an ordinary error and an interrupt ends the build. A builder is slow to start, so it is
kept for the next request, and serves any device. A compiler uses one core, so a large program is
built in parts, by several builders at once.

Nothing here takes a lock or starts a thread. So a build can be asked for from any thread, at exit,
or by a signal handler in the middle of another build.
"""

from __future__ import annotations

import atexit
import base64
import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from typing import IO, Any, cast

import pyopencl as cl
from numpy.typing import NDArray

from tensorspan_opencl.runtime import builder_main, drivers, pocl

_CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
_MAX_BUILDERS = min(max(_CORES, 2), 8)
# A builder holds up to this much of a device's memory.
_BUILDER_BYTES = 2**29
# A compiler counts as hung after this long, plus one second for each kB that it was given.
_BASE_SECONDS = 120.0
# How often a waiting thread wakes, so that Python can run its signal handlers.
_TICK_SECONDS = 0.1


class BuildError(Exception):
    """A driver refused a program, crashed or hung. The message says which."""


class Unreachable(BuildError):
    """A child process cannot open the device, as when a card admits one process at a time."""


class Crashed(BuildError):
    """A builder ended before it replied. `status` is negative if a signal ended it."""

    def __init__(self, status: int, output: bytes) -> None:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = output[-1000:].decode(errors="replace").strip()
        super().__init__(f"its process ended ({how}). {last_words}".strip())
        self.status = status


class _Builder:
    """One child process, which serves one request at a time."""

    def __init__(self) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise Unreachable("this program has no Python interpreter to start")
        self.is_dismissed, self._parent = False, os.getpid()
        self._folder = pocl.folder_for_builder()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))),
            "OPENBLAS_NUM_THREADS": "1",
            **({pocl.FOLDER_VARIABLE: self._folder} if self._folder else {}),
        }
        with contextlib.ExitStack() as stack:
            passed = []
            if sys.platform == "linux":
                # Nothing is written to this pipe. The child ends when our end of it closes.
                theirs, ours = os.pipe()
                stack.callback(os.close, theirs)
                self._lifeline, passed = os.fdopen(ours, "wb"), [theirs]
            self.process = subprocess.Popen(
                [sys.executable, "-P", builder_main.__file__, *map(str, passed)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                pass_fds=passed,
                start_new_session=True,  # This keeps the terminal's Ctrl-C from reaching it.
            )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)

    def send(self, *request: object) -> None:
        """Have the child begin a request."""
        with contextlib.suppress(OSError):  # If the child has ended, its output says why.
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def receive(self, seconds: float) -> Any:
        """Wait for the result of the last request, for at most `seconds`."""
        outcome, result = pickle.loads(base64.b64decode(self._read_reply(seconds)))
        if outcome != "done":
            raise (Unreachable if outcome == "unreachable" else BuildError)(result)
        return result

    def _read_reply(self, seconds: float) -> bytes:
        pipe, output, waited = self._replies.fileno(), bytearray(), 0.0
        while waited < seconds:
            # Windows cannot wait on such a pipe. There the child's own time limit ends the read.
            if sys.platform != "win32" and not wait([pipe], _TICK_SECONDS):
                waited += _TICK_SECONDS
                continue
            if not (chunk := os.read(pipe, 2**16)):
                raise Crashed(self.process.wait(), bytes(output))
            output += chunk
            if b"\n" in chunk:
                reply, is_whole, _ = output.partition(builder_main.MARKER)[2].partition(b"\n")
                if is_whole:
                    return bytes(reply)
        raise BuildError(f"it had not finished after {seconds:.0f} seconds")

    def stop(self) -> None:
        """End the child and delete its files. A forked process leaves its parent's child alone."""
        if self._parent != os.getpid():
            return
        self.process.kill()
        if sys.platform == "linux":
            self._lifeline.close()
        # A process that is stuck inside a GPU's driver may not even end when it is killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        """Stop the child and close its pipes, which no other thread may be using."""
        self.stop()
        self._replies.close()
        with contextlib.suppress(OSError):
            self._requests.close()


_idle: list[_Builder] = []
# The thread behind each job that is being served, and its builder once it has one.
_busy: dict[_Job, tuple[int, _Builder | None]] = {}


class _Job:
    """One request, from the choice of its builder to its result."""

    def __init__(self, device: cl.Device, code: str | bytes, data: NDArray[Any] | None) -> None:
        self._seconds = _BASE_SECONDS + len(code) / 1000
        self._message = (drivers.address_of(device), code, drivers.build_options(device), data)

    def assign(self, builder: _Builder | None) -> None:
        """Give the job to `builder`, or else to a new one."""
        _busy[self] = (threading.get_ident(), builder)
        self._is_reused, self._builder = builder is not None, builder or _start()
        _busy[self] = (threading.get_ident(), self._builder)

    def begin(self) -> None:
        """Send the request."""
        self._builder.send(self._seconds, *self._message)

    def result(self, has_company: bool) -> Any:
        """Wait for the result, and put the builder back. Some failures get a second try."""
        try:
            result = self._builder.receive(self._seconds)
        except Crashed:
            # An old builder may have been retiring just then, or harmed by an earlier build.
            if self._builder.is_dismissed or not self._is_reused:
                raise
            return self._again(None)
        except Unreachable:
            # The device may have had no room for so many processes at once.
            if not has_company:
                raise
            return self._again(_take_idle())
        del _busy[self]
        _idle.append(self._builder)
        return result

    def _again(self, builder: _Builder | None) -> Any:
        self.abandon()
        self.assign(builder)
        self.begin()
        return self.result(has_company=False)

    def abandon(self) -> None:
        """End the builder if it still has this job, as it does after a failure or an interrupt."""
        if builder := _busy.pop(self, (0, None))[1]:
            builder.close()


def most_at_once(device: cl.Device) -> int:
    """How many builders may share the work of one build for `device`."""
    spare = device.global_mem_size // (2 if drivers.kind_of(device) == "CPU" else 8)
    return max(min(_CORES, _MAX_BUILDERS, spare // _BUILDER_BYTES), 1)


def request(device: cl.Device, code: str | bytes, data: NDArray[Any] | None = None) -> Any:
    """Have a builder build `code` for `device`, or raise `BuildError`.

    Source text gives its binary. A binary is only loaded, to see that it can be. With `data`, the
    program's one kernel is also run on that array, and the changed array is returned.
    """
    return _serve([_Job(device, code, data)])[0]


def request_all(device: cl.Device, codes: Sequence[str | bytes]) -> list[Any]:
    """Like `request` for each of `codes`, but with a builder for each, all working at once."""
    return _serve([_Job(device, code, None) for code in codes])


def _serve(jobs: Sequence[_Job]) -> list[Any]:
    thread = threading.get_ident()
    # This thread's own requests do not count, since they cannot finish before this one has.
    while sum(owner != thread for owner, _ in _busy.copy().values()) >= _MAX_BUILDERS:
        time.sleep(_TICK_SECONDS / 10)
    try:
        for job in jobs:
            job.assign(_take_idle())
        # Sending a long text waits until its builder has started, so all are started first.
        for job in jobs:
            job.begin()
        return [job.result(has_company=len(jobs) > 1) for job in jobs]
    finally:
        for job in jobs:
            job.abandon()


def start_early(device: cl.Device) -> None:
    """Have the builders for a large build start and open the device, while the caller goes on."""
    with contextlib.suppress(BuildError):
        ready = [_take_idle() or _start() for _ in range(most_at_once(device) - len(_busy))]
        for builder in reversed(ready):
            builder.send(_BASE_SECONDS, drivers.address_of(device), None, (), None)
            _idle.append(builder)


def _take_idle() -> _Builder | None:
    with contextlib.suppress(IndexError):
        while (builder := _idle.pop()).process.poll() is not None:
            builder.close()
        return builder
    return None


def _start() -> _Builder:
    try:
        return _Builder()
    except OSError as error:
        raise BuildError(f"no process could be started for its compiler ({error})") from error


@atexit.register
def stop_all() -> None:
    """End every builder. A later request starts a new one."""
    while builder := _take_idle():
        builder.close()
    for _, builder in _busy.copy().values():
        if builder:
            builder.is_dismissed = True
            builder.stop()
