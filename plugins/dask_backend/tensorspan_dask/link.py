"""A session's line to one worker. No call over it waits for ever."""

from __future__ import annotations

import asyncio
import contextlib
import time
import uuid
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, wait
from typing import Any

from distributed.client import ClosedClientError

from tensorspan.errors import UnavailableError
from tensorspan_dask.messages import Address, Key, Reply, Request

SILENCE_SECONDS = 20.0
"""A worker that answers no ping for this long is lost. Its work itself may take any time."""
ACTIVITY_SECONDS = 0.5
"""While a link is in use, the scheduler is told so this often."""
_CHECK_SECONDS = 0.25
# Dead keys wait this long for a request that would carry them anyway.
_FREE_SECONDS = 0.1


class Link:
    def __init__(self, client: Any, actor: Any, address: Address) -> None:
        """`actor` is the Dask future of the worker's `Agent`."""
        self.address = address
        self.scheduler: str = client.scheduler.address
        self._client, self._actor = client, actor
        self._loop = client.loop.asyncio_loop
        self._dead: deque[Key] = deque()
        self._will_free = False
        self._ping: tuple[Future[Reply], float] | None = None
        self._lost: str | None = None
        self._shown_active = time.monotonic()
        self._token_task: Any = None

    def ask(self, method: str, *arguments: Any, peers: Collection[Link] = ()) -> Any:
        """Call a method of the agent, which may in turn wait for `peers`."""
        links = (self, *peers)
        for link in links:
            link._require_present()
        reply = self._send(method, *arguments)
        try:
            self._show_activity()
            while not wait([reply], _CHECK_SECONDS).done:
                self._show_activity()
                for link in links:
                    link._require_present()
                    link._require_answering()
            return reply.result().unwrapped()
        finally:
            reply.cancel()

    def _send(self, method: str, *arguments: Any) -> Future[Reply]:
        dead = []
        with contextlib.suppress(IndexError):  # Other threads take keys too.
            while True:
                dead.append(self._dead.popleft())
        sending = self.address.send(self._client.rpc, Request(method, arguments, dead))
        return asyncio.run_coroutine_threadsafe(sending, self._loop)

    def _show_activity(self) -> None:
        """Submit an empty task now and then.

        Requests go straight to the worker, and the scheduler counts only tasks as activity. Without
        any, its idle timeout would close the cluster in the middle of training.
        """
        if time.monotonic() - self._shown_active >= ACTIVITY_SECONDS:
            self._shown_active = time.monotonic()
            # The client may just have closed, which `_require_present` goes on to report.
            with contextlib.suppress(ClosedClientError):
                self._token_task = self._client.submit(int, key=f"tensorspan-{uuid.uuid4().hex}")

    def _require_present(self) -> None:
        if self._client.status != "running":
            self._lost = self._lost or "the connection to the scheduler has closed"
        elif self._actor.status != "finished":
            self._lost = self._lost or "it has left the cluster"
        if self._lost:
            raise self.address.lost(self._lost)

    def _require_answering(self) -> None:
        ping = self._ping
        if ping is None or (ping[0].done() and not ping[0].exception()):
            self._ping = self._send("ping"), time.monotonic()
        elif ping[0].done() or time.monotonic() - ping[1] > SILENCE_SECONDS:
            self._lost = f"it gave no answer within {SILENCE_SECONDS:g} s"
            raise self.address.lost(self._lost)

    def free(self, key: Key) -> None:
        """Have the worker drop a buffer or a program. Finalisers call this, so it takes no lock."""
        if self._lost:
            return
        self._dead.append(key)
        if not self._will_free:
            self._will_free = True
            with contextlib.suppress(RuntimeError):  # The loop has closed with its client.
                self._loop.call_soon_threadsafe(self._loop.call_later, _FREE_SECONDS, self._flush)

    def _flush(self) -> None:
        self._will_free = False
        if self._dead and not self._lost:
            self._send("ping")

    def close(self) -> None:
        with contextlib.suppress(UnavailableError):
            self.ask("clear")
        self._lost = "its Session has closed"
        self._token_task = None
        self._actor.release()
