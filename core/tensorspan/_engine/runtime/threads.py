"""The threads that a session starts for itself.

They are not those of `concurrent.futures`, which refuses work once the main thread has ended, and
whose locks Ctrl-C can leave taken.
"""

from __future__ import annotations

import atexit
import contextlib
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

# A thread that is inside a driver when the interpreter ends can crash the process, so the exit
# waits this long for it. A longer job is waiting for a compiler in another process, which is safe.
_EXIT_WAIT_SECONDS = 1.0
_background: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class Worker:
    """A thread that calls the functions that it is given, in order, until it is dropped.

    Making one raises `RuntimeError` if the interpreter starts no more threads, as at its exit.
    """

    def __init__(self, name: str) -> None:
        jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.submit = jobs.put
        self.thread = threading.Thread(target=_serve, args=[jobs], name=name, daemon=True)
        weakref.finalize(self, jobs.put, None).atexit = False
        self.thread.start()


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # An idle thread must not keep a run's values alive.


def in_background(job: Callable[[], None]) -> None:
    """Start `job` on a thread of its own. At the interpreter's exit it may never be started."""
    thread = threading.Thread(target=job, name="tensorspan build", daemon=True)
    with contextlib.suppress(RuntimeError):
        thread.start()
        _background.add(thread)


@atexit.register
def _let_background_jobs_leave_their_drivers() -> None:
    for thread in list(_background):
        thread.join(_EXIT_WAIT_SECONDS)
