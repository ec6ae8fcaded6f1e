"""The Dask actor that works for one session on one worker."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distributed import get_worker

from tensorspan import list_devices
from tensorspan.backend import Buffer, Device, Executable, KernelTime, Node, Program
from tensorspan.backend.sizes import Symbols
from tensorspan.errors import Error
from tensorspan_dask.messages import Address, Elsewhere, Facts, Key, NDArray, Reply, Request

# A result this small, such as a loss or a status word, goes back with the call that made it.
_SMALL_BYTES = 64
# Threads start only when all the others are busy, so this just means that no request queues.
_MOST_THREADS = 10_000


class Agent:
    """Holds the session's buffers and programs. Dask drops it when the session's client goes."""

    def __init__(self) -> None:
        self._worker: Any = get_worker()
        self._devices = {device.name: device for device in list_devices()}
        self.buffers: dict[Key, tuple[Device, Buffer]] = {}
        self.programs: dict[Key, _Compiled] = {}
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "tensorspan-agent")

    async def serve(self, request: Request) -> Reply:
        """Answer a ping at once, and give any other request a thread of its own.

        So neither a ping nor a peer that wants a buffer ever waits for a program to finish.
        """
        for key in request.dead:
            self.buffers.pop(key, None)
            self.programs.pop(key, None)
        if request.method == "ping":
            return Reply()
        try:
            work = self._threads.submit(getattr(self, request.method), *request.arguments)
            return Reply(await asyncio.wrap_future(work))
        except (Error, MemoryError) as error:
            return Reply(error=error)
        except Exception as error:
            # A driver's own class of exception may not survive pickling, or exist at the other end.
            return Reply(error=RuntimeError(f"{type(error).__name__}: {error}"))

    def facts(self) -> list[Facts]:
        return [
            Facts(
                d.name,
                d.backend,
                d.type,
                d.description,
                d.costs,
                d.strict,
                (*d.extra_dtypes,),
                d.takes_sizes,
            )
            for d in self._devices.values()
        ]

    def supports_all(self, device: str, nodes: Sequence[Node]) -> Sequence[bool | str]:
        return self._devices[device].supports_all(nodes)

    def guarded(
        self, stages: Sequence[Symbols], method: str, *arguments: Any
    ) -> tuple[Any, list[list[str]]]:
        """Call a method. Returns its result, and the guards that it left on each of `stages`."""
        return getattr(self, method)(*arguments), [[*symbols.guards] for symbols in stages]

    def matches(self, device: str, words: Sequence[str]) -> bool:
        return self._devices[device].matches(words)

    def release_memory(self, device: str) -> None:
        self._devices[device].release_memory()

    def compile(self, device: str, key: Key, program: Program) -> tuple[int, int]:
        """The program's counts of launches and builds."""
        self.programs[key] = compiled = _Compiled(self._devices[device], program)
        call = compiled.call
        return (call.launches, call.builds) if isinstance(call, Executable) else (1, 1)

    def store(self, device_name: str, sources: Mapping[Key, NDArray | Elsewhere]) -> None:
        """Put arrays, and copies of other devices' buffers, on a device."""
        device = self._devices[device_name]
        wanted: dict[Address, dict[Key, Key]] = defaultdict(dict)
        for key, source in sources.items():
            if isinstance(source, Elsewhere):
                wanted[source.address][key] = source.key
            else:
                self.buffers[key] = device, device.upload(source)
        fetches = {at: self._fetch(at, [*keys.values()]) for at, keys in wanted.items()}
        for at, keys in wanted.items():
            self.store(device_name, dict(zip(keys, fetches[at](), strict=True)))

    def _fetch(self, address: Address, keys: list[Key]) -> Callable[[], list[NDArray]]:
        """Start to get another agent's buffers. The function waits for them."""
        if self._worker.state.actors.get(address.actor) is self:
            return lambda: self.read(keys)
        sending = address.send(self._worker.rpc, Request("read", (keys,), []))
        reply = asyncio.run_coroutine_threadsafe(sending, self._worker.loop.asyncio_loop)
        return lambda: reply.result().unwrapped()

    def read(self, keys: Sequence[Key]) -> list[NDArray]:
        return [device.lend(buffer) for device, buffer in (self.buffers[key] for key in keys)]

    def run(
        self,
        program: Key,
        sources: Mapping[Key, NDArray | Elsewhere],
        inputs: Sequence[Key],
        outputs: Sequence[Key],
        sizes: Sequence[int],
        profile: bool,
    ) -> tuple[dict[Key, NDArray], Sequence[KernelTime]]:
        """Store `sources`, and run the program to its end. Returns the small outputs, and times."""
        compiled = self.programs[program]
        device = compiled.device
        self.store(device.name, sources)
        buffers, times = compiled.run([*(self.buffers[key][1] for key in inputs), *sizes], profile)
        small = {}
        for key, buffer, nbytes in zip(
            outputs, buffers, compiled.output_bytes(*sizes), strict=True
        ):
            self.buffers[key] = device, buffer
            if nbytes <= _SMALL_BYTES:
                small[key] = device.download(buffer)
        return small, times

    def clear(self) -> None:
        self.buffers.clear()
        self.programs.clear()


class _Compiled:
    def __init__(self, device: Device, program: Program) -> None:
        self.device = device
        self.call: Any = device.compile(program)
        self.output_bytes = program.size_function([value.nbytes for value in program.outputs])
        # After Ctrl-C, the session may call again while the call that it gave up is running.
        self._lock = threading.Lock()

    def run(
        self, inputs: Sequence[Buffer], profile: bool
    ) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        with self._lock:
            if profile and isinstance(self.call, Executable):
                return self.call.profile(*inputs)
            start = time.perf_counter()
            outputs = self.call(*inputs)
            self.device.wait()
            return outputs, [KernelTime("program", 0.0, time.perf_counter() - start)] * profile
