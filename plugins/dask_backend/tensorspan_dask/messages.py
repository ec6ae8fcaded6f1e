"""What passes between a session and its workers. Both ends run one version, so it may change."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy.typing as npt
from distributed.protocol.serialize import to_serialize

from tensorspan.backend import Costs
from tensorspan.errors import UnavailableError

NDArray: TypeAlias = npt.NDArray[Any]
# The session numbers the buffers and programs that it keeps on a worker.
Key: TypeAlias = int


@dataclass(frozen=True)
class Request:
    """A call of one of `Agent`'s methods. `dead` are keys that the session has let go of."""

    method: str
    arguments: tuple[Any, ...]
    dead: list[Key]


@dataclass(frozen=True)
class Reply:
    """An error comes as a value, so that whatever Dask raises is about the connection."""

    value: Any = None
    error: Exception | None = None

    def unwrapped(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


@dataclass(frozen=True)
class Address:
    """Where an `Agent` lives: its worker's place and address, and its key as an actor there."""

    task: int
    worker: str
    actor: str

    def __str__(self) -> str:
        return f"the worker /job:worker/task:{self.task} at {self.worker}"

    async def send(self, connections: Any, request: Request) -> Reply:
        """`connections` is the pool of a Dask client or worker.

        Dask's own proxy for an actor is no use here: it goes through whichever client is the
        default one, and repeats a call that failed.
        """
        payload = to_serialize(request)  # type: ignore[no-untyped-call]
        try:
            answer = await connections(self.worker).actor_execute(
                actor=self.actor, function="serve", args=[payload]
            )
        except Exception as error:
            raise self.lost(f"{type(error).__name__}: {error}") from None
        reply: Reply = answer.get("result") or Reply(error=answer["exception"])
        return reply

    def lost(self, reason: str) -> UnavailableError:
        return UnavailableError(f"{self} is unavailable: {reason}")


@dataclass(frozen=True)
class Elsewhere:
    """A buffer that another device of the cluster holds."""

    address: Address
    key: Key


@dataclass(frozen=True)
class Facts:
    """The attributes of a worker's device."""

    name: str
    backend: str
    type: Literal["CPU", "GPU", "ACCELERATOR"]
    description: str
    costs: Costs | None
    strict: bool
    extra_dtypes: tuple[str, ...]
    takes_sizes: bool
