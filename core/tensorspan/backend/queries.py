"""Device queries: one grammar for `ts.device`, `devices=`, the environment and the commands."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorspan.backend import discovery
from tensorspan.backend.device import WORKER_JOB, Device
from tensorspan.errors import InvalidValueError, PlacementError

# The backend that takes whatever the others refuse.
FALLBACK_BACKEND = "numpy"
_TYPES = ("cpu", "gpu", "accelerator")
_PART = re.compile(r"[a-z][\w.-]*(:[\w.*-]+)*")


@dataclass(frozen=True)
class Query:
    """A parsed query. `index` counts among the devices that match the rest."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    backend: str | None = None
    words: tuple[str, ...] = ()
    type: str | None = None
    index: int | None = None

    def within(self, outer: Query) -> Query:
        """This query, with what it leaves open taken from an enclosing scope's."""
        named = self if self.backend or self.type else outer
        return replace(
            named,
            job=self.job or outer.job,
            replica=outer.replica if self.replica is None else self.replica,
            task=outer.task if self.task is None else self.task,
        )

    def __str__(self) -> str:
        """The spelling that `Operation.device` gives, which is TensorFlow's where it has one."""
        place = {"job": self.job, "replica": self.replica, "task": self.task}
        prefix = "".join(f"/{key}:{value}" for key, value in place.items() if value is not None)
        if self.backend:
            fields = [self.backend, *self.words, self.type and self.type.lower(), self.index]
            name = ":".join(str(field) for field in fields if field is not None)
            return f"{prefix}/{name}" if prefix else name
        if self.type:
            return f"{prefix}/device:{self.type}:{'*' if self.index is None else self.index}"
        return prefix


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Query:
    query = Query()
    for part in filter(None, text.strip().lower().split("/")):
        head, *rest = part.split(":")
        needs_more = head in ("job", "replica", "task", "device", "ts")
        if not _PART.fullmatch(part) or (needs_more and not rest):
            raise _malformed(text)
        if head == "job":
            query = replace(query, job=":".join(rest))
        elif head in ("replica", "task"):
            if not ":".join(rest).isdecimal():
                raise _malformed(text)
            number = int(rest[0])
            query = (
                replace(query, task=number) if head == "task" else replace(query, replica=number)
            )
        else:
            query = _parse_device(rest if needs_more else [head, *rest], text).within(query)
    return query


def _parse_device(fields: list[str], text: str) -> Query:
    index = None
    if len(fields) > 1 and (fields[-1].isdecimal() or fields[-1] == "*"):
        *fields, last = fields
        index = None if last == "*" else int(last)
    types = [field.upper() for field in fields if field in _TYPES]
    backend, *words = [field for field in fields if field not in _TYPES] or [""]
    if len(types) > 1 or (backend and fields[0] != backend):
        raise _malformed(text)
    return Query(
        backend=backend or None, words=tuple(words), type=types[0] if types else None, index=index
    )


def _malformed(text: str) -> InvalidValueError:
    return InvalidValueError(
        f"{text!r} is not a device query; these are: 'numpy', 'opencl:1', 'gpu', '/cpu:0', "
        "'/device:GPU:0', '/ts:opencl:nvidia:0'"
    )


def matching(
    query: Query, preferred: Sequence[Device] = (), remote: Sequence[Device] = ()
) -> list[Device]:
    """The devices that `query` means, best first. There may be none.

    A query that gives only a type counts the `preferred` devices, a session's own, first. One for
    the workers' job chooses among the `remote` devices, and its index counts on each worker.
    """
    if query.replica:
        return []
    if query.job == WORKER_JOB:
        asked = [device for device in remote if query.task in (None, device.task)]
        workers = itertools.groupby(asked, lambda device: device.task)
        return [device for _, devices in workers for device in _on_a_worker(query, [*devices])]
    if query.job not in (None, "localhost") or query.task:
        return []
    if query.backend:
        return _chosen(query, discovery.devices_of(query.backend) or ())
    found = [d for d in preferred if d.task is None and query.type in (None, d.type)]
    if query.type == "CPU" and not found:
        found = fallback_devices()
    # Stopping here when possible keeps `/cpu:0` from opening any driver.
    if len(found) <= (query.index or 0):
        found += automatic_devices()
    return _chosen(query, list(dict.fromkeys(found)))


def _on_a_worker(query: Query, devices: list[Device]) -> list[Device]:
    if query.backend:
        return _chosen(query, [device for device in devices if device.backend == query.backend])
    rated = [device for device in devices if device.costs is not None]
    rated.sort(key=lambda device: (device.type == "CPU", device.backend != FALLBACK_BACKEND))
    return _chosen(query, rated)


def _chosen(query: Query, devices: Sequence[Device]) -> list[Device]:
    found = [
        device
        for device in devices
        if query.type in (None, device.type) and (not query.words or device.matches(query.words))
    ]
    return found if query.index is None else found[query.index : query.index + 1]


def find_devices(
    query: str | Device, preferred: Sequence[Device] = (), remote: Sequence[Device] = ()
) -> list[Device]:
    """Like `matching`, but a query that matches nothing is an error."""
    if isinstance(query, Device):
        return [query]
    found = matching(parse(query), preferred, remote)
    if not found:
        raise PlacementError(f"no device matches {query!r}. {devices_present(remote)}")
    return found


def devices_present(remote: Sequence[Device] = ()) -> str:
    listed = [f"{d.name} ({d.type}, {d.description})" for d in [*discovery.list_devices(), *remote]]
    return f"The devices present are: {'; '.join(listed) or 'none'}."


def automatic_devices() -> list[Device]:
    """The devices that may be given work without being named."""
    return [device for device in discovery.list_devices() if device.costs is not None]


def fallback_devices() -> list[Device]:
    named = [plugin for plugin in discovery.plugins() if plugin.name == FALLBACK_BACKEND]
    return [device for plugin in named for device in plugin.devices()]
