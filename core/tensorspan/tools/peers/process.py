"""Asking a `Worker` to do something, in another process or in this one."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from tensorspan.errors import UnavailableError
from tensorspan.tools import timing
from tensorspan.tools.peers import worker

_SECONDS_TO_EXIT = 5


class WorkerProcess:
    """A worker in a process of its own, which is ended if a request takes `timeout` seconds."""

    def __init__(self, python: str, timeout: float) -> None:
        self._timeout, self._has_hung = timeout, False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # Our own Python must find the packages that this process finds.
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)} if python == sys.executable else {}
        self._process = subprocess.Popen(
            [python, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | paths,
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the worker. An exception, a crash or a hang is an `UnavailableError`."""
        assert self._process.stdin and self._process.stdout
        watchdog = threading.Timer(self._timeout, self._end_hang)
        watchdog.start()
        try:
            worker.send((method, arguments), self._process.stdin)
            problem, answer = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            problem = self._cause_of_death()
        finally:
            watchdog.cancel()
        if problem:
            raise UnavailableError(problem)
        return answer

    def _end_hang(self) -> None:
        self._has_hung = True
        self._process.kill()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if self._has_hung:
            return f"it gave no answer in {self._timeout:g} s"
        self._log.seek(0)
        last_lines = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ": ".join([f"its process died ({cause})", *last_lines])

    def close(self) -> None:
        """End the process. The end of its input asks it to exit."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.wait()
        self._log.close()


class LocalWorker:
    """A worker in this process, where nothing guards against a crash or a hang."""

    def __init__(self) -> None:
        self._worker = worker.Worker(vars(timing))

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the worker. An exception becomes an `UnavailableError`."""
        if method == "peak_bytes":  # This process also holds the other contenders.
            return None
        try:
            return getattr(self._worker, method)(*arguments)
        except Exception as error:
            raise UnavailableError(worker.describe(error)) from error

    def close(self) -> None:
        """Let go of the engine."""
        del self._worker
