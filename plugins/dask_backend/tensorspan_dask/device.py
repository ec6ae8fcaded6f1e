"""A worker's device, as the session sees it.

A call of a program is one round trip. Feeds and copies from other workers are put off until then,
and travel with it. The call returns when the work is done, so errors come where they would locally.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Device, Executable, KernelTime, Node, Program
from tensorspan.backend.sizes import Size, Symbols, replaced
from tensorspan.errors import UnavailableError
from tensorspan_dask.link import Link
from tensorspan_dask.messages import Elsewhere, Facts, NDArray

# For placement by cost: a round trip through Dask, and a gigabit network.
_LATENCY = 2e-3
_BANDWIDTH = 1e8

_keys = itertools.count()


class _Held:
    """Something that a worker keeps for as long as this object lives."""

    def __init__(self, link: Link) -> None:
        self.link, self.key = link, next(_keys)

    def __del__(self) -> None:
        self.link.free(self.key)


class RemoteBuffer(_Held):
    def __init__(self, link: Link, source: NDArray | RemoteBuffer | None = None) -> None:
        super().__init__(link)
        self.source = source
        """What it is a copy of, until the worker has it."""
        self.value: NDArray | None = None
        """Its contents, if they came back with the call that made it."""


class RemoteDevice(Device):
    def __init__(self, link: Link, facts: Facts) -> None:
        self.link, self.local_name = link, facts.name
        self.name, self.backend, self.type = facts.name, facts.backend, facts.type
        self.description = f"{facts.description}, at {link.address.worker}"
        self.strict, self.extra_dtypes = facts.strict, facts.extra_dtypes
        self.takes_sizes = facts.takes_sizes
        self.costs = facts.costs and dataclasses.replace(
            facts.costs,
            latency=facts.costs.latency + _LATENCY,
            transfer_bandwidth=min(facts.costs.transfer_bandwidth, _BANDWIDTH),
        )

    def supports(self, node: Node) -> bool | str:
        return self.supports_all([node])[0]

    def supports_all(self, nodes: Sequence[Node]) -> Sequence[bool | str]:
        if not nodes:
            return []
        answers: Sequence[bool | str] = _ask_with_guards(
            self.link, _symbols_in(nodes), "supports_all", self.local_name, nodes
        )
        return answers

    def matches(self, words: Sequence[str]) -> bool:
        return bool(self.link.ask("matches", self.local_name, words))

    def borrow(self, array: NDArray) -> RemoteBuffer:
        return RemoteBuffer(self.link, array)

    def upload(self, array: NDArray) -> RemoteBuffer:
        return self._stored(self.borrow(array))

    def copy_from(self, source: Device, buffer: Any) -> RemoteBuffer | None:
        if isinstance(source, RemoteDevice) and source.link.scheduler == self.link.scheduler:
            return RemoteBuffer(self.link, source._stored(buffer))
        return None

    def download(self, buffer: RemoteBuffer) -> NDArray:
        if buffer.value is not None:
            return buffer.value.copy()
        (array,) = self.link.ask("read", [self._stored(buffer).key])
        # What Dask hands over may be read-only, unaligned, or an in-process worker's own memory.
        return np.array(array)

    def _stored(self, buffer: RemoteBuffer) -> RemoteBuffer:
        if buffer.source is not None:
            _ask_with_sources(self.link, "store", self.local_name, [buffer])
        return buffer

    def compile(self, program: Program) -> Executable:
        return _RemoteProgram(self, program)

    def release_memory(self) -> None:
        with contextlib.suppress(UnavailableError):  # A lost worker holds nothing.
            self.link.ask("release_memory", self.local_name)


class _RemoteProgram(_Held, Executable):
    def __init__(self, device: RemoteDevice, program: Program) -> None:
        super().__init__(device.link)
        self._inputs, self._outputs = len(program.inputs), len(program.outputs)
        stages = [size.symbols for size in program.sizes[:1]]
        self.launches, self.builds = _ask_with_guards(
            self.link, stages, "compile", device.local_name, self.key, program
        )

    def __call__(self, *arguments: Any) -> Sequence[RemoteBuffer]:
        return self._run(arguments, profile=False)[0]

    def profile(self, *arguments: Any) -> tuple[Sequence[RemoteBuffer], Sequence[KernelTime]]:
        return self._run(arguments, profile=True)

    def _run(
        self, arguments: Sequence[Any], profile: bool
    ) -> tuple[Sequence[RemoteBuffer], Sequence[KernelTime]]:
        inputs, sizes = arguments[: self._inputs], arguments[self._inputs :]
        outputs = [RemoteBuffer(self.link) for _ in range(self._outputs)]
        keys = [[buffer.key for buffer in buffers] for buffers in (inputs, outputs)]
        small, times = _ask_with_sources(self.link, "run", self.key, inputs, *keys, sizes, profile)
        for buffer in outputs:
            buffer.value = small.get(buffer.key)
        return outputs, times


def _symbols_in(nodes: Sequence[Node]) -> list[Symbols]:
    """The symbols of each stage whose sizes appear in `nodes`."""
    found: dict[Symbols, None] = {}

    def note(size: Size) -> int:
        found[size.symbols] = None
        return size

    for node in nodes:
        replaced((node.output.shape, *(x.shape for x in node.inputs), *node.attrs.values()), note)
    return [*found]


def _ask_with_guards(link: Link, stages: Sequence[Symbols], method: str, *arguments: object) -> Any:
    """Call a method whose answer may hold only for some sizes, and add its guards to `stages`.

    The worker compares its own copies of the sizes, so the guards would otherwise stay there.
    """
    if not stages:
        return link.ask(method, *arguments)
    answer, guards = link.ask("guarded", stages, method, *arguments)
    for symbols, conditions in zip(stages, guards, strict=True):
        for condition in conditions:
            symbols.parse(condition)  # To evaluate a comparison is to guard it.
    return answer


def _ask_with_sources(
    link: Link, method: str, subject: object, buffers: Sequence[RemoteBuffer], *arguments: object
) -> Any:
    """Call `method(subject, sources, *arguments)`, which first stores what was put off."""
    waiting = {x.key: source for x in buffers if (source := x.source) is not None}
    copied = {key: x for key, x in waiting.items() if isinstance(x, RemoteBuffer)}
    sources = waiting | {key: Elsewhere(x.link.address, x.key) for key, x in copied.items()}
    answer = link.ask(method, subject, sources, *arguments, peers={x.link for x in copied.values()})
    for buffer in buffers:
        buffer.source = None
    return answer
