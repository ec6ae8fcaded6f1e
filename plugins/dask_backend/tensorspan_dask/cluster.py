"""Connecting to a scheduler, and starting an agent on each of its workers."""

# Few of Dask's functions have types.
# mypy: allow-untyped-calls

from __future__ import annotations

import asyncio
import contextlib
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

import distributed

from tensorspan.backend import Cluster
from tensorspan.errors import InvalidValueError, UnavailableError, require
from tensorspan_dask.agent import Agent
from tensorspan_dask.device import RemoteDevice
from tensorspan_dask.link import SILENCE_SECONDS, Link
from tensorspan_dask.messages import Address

CONNECT_SECONDS = 10.0
"""The wait for the scheduler, and then for its first worker."""


class DaskCluster(Cluster):
    def __init__(self, client: Any, links: Sequence[Link], closing: contextlib.ExitStack) -> None:
        super().__init__([[RemoteDevice(x, facts) for facts in x.ask("facts")] for x in links])
        self._client, self._closing = client, closing.pop_all()

    def close(self) -> None:
        if self._client.asynchronous:
            # The garbage collector has dropped the session in Dask's thread, which must not wait.
            threading.Thread(target=self._closing.close).start()
        else:
            self._closing.close()


def connect(target: Any) -> Cluster:
    with contextlib.ExitStack() as closing:
        client = target
        if not isinstance(target, distributed.Client):
            client = _new_client(target)
            closing.callback(client.close)
        require(not client.asynchronous, "a Session cannot use an asynchronous Dask client")
        if client.status != "running":
            raise UnavailableError(f"the Dask client is {client.status}")

        workers = _workers(client)
        _require_our_version(client, workers)
        actors = _on_each(client, workers, Agent, actor=True)
        links = []
        for task, (worker, actor) in enumerate(zip(workers, actors, strict=True)):
            address = Address(task, worker, actor.key)
            if error := actor.exception():
                raise address.lost(f"tensorspan failed to start there: {error!r}")
            links.append(Link(client, actor, address))
            closing.callback(links[-1].close)
        return DaskCluster(client, links, closing)


def _new_client(target: Any) -> Any:
    try:
        if isinstance(target, str):
            with ThreadPoolExecutor(1) as thread:  # In a notebook, this thread has a loop already.
                thread.submit(asyncio.run, _greet(target)).result()
        return distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError) as error:
        reason = str(error.__cause__ or error) or f"no answer within {CONNECT_SECONDS:g} s"
        raise UnavailableError(f"cannot reach a Dask scheduler at {target}: {reason}") from None
    except (ValueError, TypeError) as error:
        raise InvalidValueError(f"cannot connect to {target!r}: {error}") from None


async def _greet(address: str) -> None:
    """Dask's client would wait for ever on a port that takes the connection and says nothing."""
    security = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, connection_args=security) as server:
        identity = await asyncio.wait_for(server.identity(), CONNECT_SECONDS)
    if identity["type"] != "Scheduler":
        raise ConnectionError(f"that is the address of a {identity['type']}")


def _workers(client: Any) -> list[str]:
    """The workers' addresses, in the order of their names: gpu2 comes before gpu10."""
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        raise UnavailableError(
            f"the Dask scheduler at {client.scheduler.address} has had no worker for "
            f"{CONNECT_SECONDS:g} s; start one with `dask worker`"
        ) from None
    workers = client.scheduler_info(n_workers=-1)["workers"]
    names = {address: str(worker["name"]) for address, worker in workers.items()}
    return sorted(names, key=lambda at: re.sub(r"\d+", lambda n: n[0].zfill(20), names[at]))


def _require_our_version(client: Any, workers: Sequence[str]) -> None:
    # This function is Python's own, so that a worker can run it whatever it has installed.
    versions = _on_each(client, workers, metadata.version, "tensorspan")
    ours = metadata.version("tensorspan")
    for worker, version in zip(workers, versions, strict=True):
        theirs = "no tensorspan" if version.exception() else f"tensorspan {version.result()}"
        if theirs != f"tensorspan {ours}":
            raise UnavailableError(
                f"the worker at {worker} has {theirs}, and this process has {ours}; "
                "install the same version on both"
            )


def _on_each(
    client: Any, workers: Sequence[str], function: Callable[..., Any], *args: Any, **options: Any
) -> list[Any]:
    """The finished future of a task on each worker."""
    futures = [
        client.submit(function, *args, workers=[worker], pure=False, priority=1000, **options)
        for worker in workers
    ]
    deadline = time.monotonic() + SILENCE_SECONDS
    for worker, future in zip(workers, futures, strict=True):
        with contextlib.suppress(TimeoutError, distributed.CancelledError):
            future.exception(timeout=max(deadline - time.monotonic(), 0.01))
        if future.status not in ("finished", "error"):
            raise UnavailableError(
                f"the worker at {worker} did not run a task within {SILENCE_SECONDS:g} s; "
                "it has stopped, or all its threads are busy"
            )
    return futures
