"""Device queries: the strings with which users name devices.

One grammar serves `ts.device`, a session's `devices`, the environment and the commands. A query has
parts between slashes, and ignores case. `job:NAME`, `replica:N` and `task:N` choose a machine. Any
other part chooses devices on that machine:

    numpy                    every device of a backend
    opencl:1                 the second device of a backend
    gpu                      every device of a type
    /device:GPU:0            the first GPU, in TensorFlow's spelling
    /ts:opencl:nvidia:0      the first OpenCL device that matches the word "nvidia"
    /job:worker/task:1/gpu   every GPU of a cluster's second worker
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorspan.backend import discovery
from tensorspan.backend.device import WORKER_JOB, Device
from tensorspan.errors import InvalidValueError, PlacementError

# The backend that runs the work that other devices refuse.
FALLBACK_BACKEND = "numpy"
_TYPES = ("cpu", "gpu", "accelerator")
_PART = re.compile(r"[a-z][\w.-]*(:[\w.*-]+)*")


@dataclass(frozen=True)
class Query:
    """A parsed device query. A field that is None or empty matches any device."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    backend: str | None = None
    words: tuple[str, ...] = ()
    """The words that only the backend understands, which go to `Device.matches`."""
    type: str | None = None
    index: int | None = None
    """A position among the devices that match all the other fields."""

    def within(self, outer: Query) -> Query:
        """Return this query with its gaps filled from `outer`, the query of an enclosing scope.

        The job, replica and task are inherited one by one. The device is inherited whole, and only
        if this query names neither a backend nor a type.
        """
        named = self if self.backend or self.type else outer
        return replace(
            named,
            job=self.job or outer.job,
            replica=outer.replica if self.replica is None else self.replica,
            task=outer.task if self.task is None else self.task,
        )

    def __str__(self) -> str:
        """Spell the query as `Operation.device` does, in TensorFlow's way where it has one."""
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
    """Parse a device query, or raise `InvalidValueError` if `text` is not one."""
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
    """Parse the fields of the part that names a device. `text`, the whole query, is for errors."""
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
    """Return the error for a string that is not a device query."""
    return InvalidValueError(
        f"{text!r} is not a device query; these are: 'numpy', 'opencl:1', 'gpu', '/cpu:0', "
        "'/device:GPU:0', '/ts:opencl:nvidia:0'"
    )


def matching(
    query: Query,
    preferred: Sequence[Device] = (),
    remote: Sequence[Device] = (),
    gpus: Sequence[Device] | None = None,
) -> list[Device]:
    """Return the devices that match `query`, best first. The list may be empty.

    `preferred` are the session's own devices, which come first for a query that names no backend.
    So `gpu:0` is the session's first GPU, if it has one.

    `remote` are the devices of the session's cluster. A query for the job `worker` chooses among
    them, and its index counts on each worker separately.

    `gpus`, if given, are the only GPUs of this machine that can match, in the order of their index.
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
        # A device that the session was given need not come from any plugin.
        given = [
            x for x in preferred if not x.backend and x.name.partition(":")[0] == query.backend
        ]
        if named := [x for x in given if query.index is None or x.name == str(query)]:
            return named
        return _filtered(query, _visible(discovery.devices_of(query.backend) or (), gpus))
    found = [d for d in preferred if d.task is None and query.type in (None, d.type)]
    if query.type == "CPU" and not found:
        found = fallback_devices()
    # Look further only if the index needs it, so that `/cpu:0` opens no driver.
    if len(found) <= (query.index or 0):
        found += automatic_devices(gpus)
    return _filtered(query, list(dict.fromkeys(found)))


def _visible(devices: Sequence[Device], gpus: Sequence[Device] | None) -> list[Device]:
    """Return `devices` with only the visible `gpus`, if those are given, and in their order."""
    if gpus is None:
        return list(devices)
    return [x for x in gpus if x in devices] + [x for x in devices if x.type != "GPU"]


def _on_a_worker(query: Query, devices: list[Device]) -> list[Device]:
    """Return those of one worker's `devices` that match `query`.

    A query that names no backend sees only devices with costs: accelerators first, then numpy.
    """
    if query.backend:
        return _filtered(query, [device for device in devices if device.backend == query.backend])
    rated = [device for device in devices if device.costs is not None]
    rated.sort(key=lambda device: (device.type == "CPU", device.backend != FALLBACK_BACKEND))
    return _filtered(query, rated)


def _filtered(query: Query, devices: Sequence[Device]) -> list[Device]:
    """Keep the `devices` that have the query's type and words, and then apply its index."""
    found = [
        device
        for device in devices
        if query.type in (None, device.type) and (not query.words or device.matches(query.words))
    ]
    return found if query.index is None else found[query.index : query.index + 1]


def find_devices(
    query: str | Device,
    preferred: Sequence[Device] = (),
    remote: Sequence[Device] = (),
    gpus: Sequence[Device] | None = None,
) -> list[Device]:
    """Like `matching`, but take a string or a device, and raise `PlacementError` for no match."""
    if isinstance(query, Device):
        return [query]
    found = matching(parse(query), preferred, remote, gpus)
    if not found:
        raise PlacementError(f"no device matches {query!r}. {devices_present(remote, gpus)}")
    return found


def devices_present(remote: Sequence[Device] = (), gpus: Sequence[Device] | None = None) -> str:
    """Return a sentence that lists every device, for an error message."""
    devices = [*_visible(discovery.list_devices(), gpus), *remote]
    listed = "; ".join(f"{d.name} ({d.type}, {d.description})" for d in devices) or "none"
    which = "present" if gpus is None else "that the session's ConfigProto leaves"
    return f"The devices {which} are: {listed}."


def automatic_devices(gpus: Sequence[Device] | None = None) -> list[Device]:
    """Return the devices that a session may choose by itself, which are those that have costs."""
    return [device for device in _visible(discovery.list_devices(), gpus) if device.costs]


def fallback_devices() -> list[Device]:
    """Return the devices that run the work that others refuse. No other backend is opened."""
    named = [plugin for plugin in discovery.plugins() if plugin.name == FALLBACK_BACKEND]
    return [device for plugin in named for device in plugin.devices()]
