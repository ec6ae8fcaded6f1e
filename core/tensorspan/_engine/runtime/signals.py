"""Keeping signal handlers out of the one part of a run that cannot be interrupted.

Python may call a signal handler on the main thread between almost any two bytecodes. The handler
may raise, as Ctrl-C's and `sys.exit` do, or run the session again, as a save on SIGTERM does. The
runtime allows both nearly everywhere, by keeping to three rules:

- Every lock is reentrant, and is taken by a `with` statement on the lock itself.
- A `finally` block undoes its `try` in one statement, before which no handler can run.
- Shared state changes in one call to a built-in, such as `dict.update`.

Only an update in place cannot be one step. It runs under `signals_held`.
"""

from __future__ import annotations

# `signal.getsignal` wraps each answer in an enum, which takes longer than a small run.
import _signal  # type: ignore[import-not-found]
import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = sorted(_signal.valid_signals())


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Put off every Python signal handler until the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {
        number: handler for number in _SIGNALS if callable(handler := _signal.getsignal(number))
    }
    arrived: list[tuple[int, FrameType | None]] = []
    holding = True

    def hold(number: int, frame: FrameType | None) -> None:
        # A handler that raises while the others are being put back leaves this one in place.
        if holding:
            arrived.append((number, frame))
        else:
            _signal.signal(number, handlers[number])
            handlers[number](number, frame)

    try:
        for number in handlers:
            _signal.signal(number, hold)
        yield
    finally:
        holding = False
        with contextlib.ExitStack() as afterwards:
            for number, frame in reversed(arrived):
                afterwards.callback(handlers[number], number, frame)
            for number, handler in handlers.items():
                if _signal.getsignal(number) is hold:
                    _signal.signal(number, handler)
