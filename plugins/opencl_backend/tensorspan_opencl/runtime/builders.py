"""Builders: child processes that run a driver's compiler.

A compiler can crash, abort on a full disk, or run for minutes without heeding Ctrl-C. In a child,
a crash is an ordinary error and an interrupt ends the build. A builder is slow to start, so it is
kept for the next request, and serves any device.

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
from multiprocessing.connection import wait
from typing import IO, Any, cast

import pyopencl as cl
from numpy.typing import NDArray

from tensorspan_opencl.runtime import builder_main, drivers, pocl

_MAX_BUILDERS = min(max(os.cpu_count() or 1, 2), 4)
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

    def ask(self, seconds: float, *request: object) -> Any:
        """Send a request, and wait for its result for at most `seconds`."""
        with contextlib.suppress(OSError):  # If the child has ended, its output says why.
            self._requests.write(pickle.dumps((seconds, *request)))
            self._requests.flush()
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
# The thread behind each request that is being served, and its builder once it has one.
_busy: dict[object, tuple[int, _Builder | None]] = {}


def request(device: cl.Device, code: str | bytes, data: NDArray[Any] | None = None) -> Any:
    """Have a builder build `code` for `device`, or raise `BuildError`.

    Source text gives its binary. A binary is only loaded, to see that it can be. With `data`, the
    program's one kernel is also run on that array, and the changed array is returned.
    """
    message = (drivers.address_of(device), code, drivers.build_options(device), data)
    seconds, ticket, thread = _BASE_SECONDS + len(code) / 1000, object(), threading.get_ident()
    # This thread's own requests do not count, since they cannot finish before this one has.
    while sum(owner != thread for owner, _ in _busy.copy().values()) >= _MAX_BUILDERS:
        time.sleep(_TICK_SECONDS / 10)
    try:
        _busy[ticket] = (thread, None)
        if builder := _take_idle():
            try:
                return _serve(builder, ticket, seconds, message)
            except Crashed:
                # It may have been retiring just then, or have been harmed by an earlier build.
                if builder.is_dismissed:
                    raise
        return _serve(_start(), ticket, seconds, message)
    finally:
        _busy.pop(ticket, None)


def _serve(builder: _Builder, ticket: object, seconds: float, message: Any) -> Any:
    """Use a builder and put it back. After any failure or interrupt it is ended instead."""
    try:
        _busy[ticket] = (threading.get_ident(), builder)
        result = builder.ask(seconds, *message)
    except BaseException:
        builder.close()
        raise
    _idle.append(builder)
    return result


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
