"""The contract between a session and a backend."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from tensorspan.backend.program import Node, Program
from tensorspan.dtypes import NDArray

# Rises whenever the contract gains something. Nothing is ever taken from it.
CONTRACT_VERSION = 1
# In a device query, the job that a cluster's machines belong to.
WORKER_JOB = "worker"

# Data on a device. The session only holds buffers and hands them back; dropping the last
# reference to one frees it.
Buffer: TypeAlias = Any
Compiled: TypeAlias = Callable[..., Sequence[Buffer]]


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Rough speeds of a device, from which a session estimates where work is done soonest."""

    flops: float
    """Floating-point operations a second in a large float32 matmul."""
    elements: float
    """Results a second of a simple elementwise op whose operands are already loaded."""
    memory_bandwidth: float
    """Bytes a second read or written by a kernel."""
    transfer_bandwidth: float
    """Bytes a second to or from the host."""
    latency: float = 0.0
    """Seconds for one transfer, or for one call and the wait for it, however small."""
    launch: float = 0.0
    """Seconds for each kernel, however small."""
    build: float = 0.0
    """Seconds to compile a program, for each kernel in it."""
    fuses: bool = False
    """Whether elementwise and movement ops join the kernels around them."""


@dataclass(frozen=True)
class KernelTime:
    """One kernel's run. `start` counts seconds from the start of the call that launched it."""

    name: str
    start: float
    seconds: float
    nodes: tuple[int, ...] = ()
    """The positions in the program of the nodes that it computed."""


class Device(ABC):
    """Somewhere that programs run.

    One device serves every session in the process, from any thread. It reports a lack of memory as
    `MemoryError` or `ResourceExhaustedError`, and a compiler that does not work as
    `UnavailableError`.
    """

    type: Literal["CPU", "GPU", "ACCELERATOR"] = "CPU"
    description: str = ""
    costs: Costs | None = None
    """Without these, the device is used only when it is named."""
    strict: bool = False
    """Whether to check conditions that an op leaves to the caller, such as TOSA's REQUIRE."""

    # Set when the backend's devices are listed.
    backend: str = ""
    name: str = ""
    task: int | None = None
    """The number of its worker, if it belongs to a `Cluster`."""

    @abstractmethod
    def supports(self, node: Node) -> bool | str:
        """True, or the reason why the device cannot run this node."""

    @abstractmethod
    def upload(self, array: NDArray) -> Buffer:
        """A copy of `array`, which may be empty, have rank 0 or have any strides."""

    @abstractmethod
    def download(self, buffer: Buffer) -> NDArray:
        """A copy of the buffer, with its dtype and shape, once it has been computed."""

    @abstractmethod
    def compile(self, program: Program) -> Compiled:
        """A function that takes one buffer for each input and returns one for each output.

        It may return before the work is done. It leaves inputs unchanged unless they are donated,
        and never writes to an output again. It is never entered twice at once.
        """

    def supports_all(self, nodes: Sequence[Node]) -> Sequence[bool | str]:
        """`supports` for many nodes, for a device that is slow to ask."""
        return [self.supports(node) for node in nodes]

    def matches(self, words: Sequence[str]) -> bool:
        """Whether the backend's own part of a query, such as `["nvidia"]`, means this device."""
        return False

    def wait(self) -> None:  # noqa: B027
        """Block until all work given to the device is done."""

    def borrow(self, array: NDArray) -> Buffer:
        """Like `upload`, but the buffer may share the array's memory.

        A device that shares memory here or in `lend`, or that overwrites donated inputs, must
        return outputs that share no memory with a program's inputs or with each other.
        """
        return self.upload(array)

    def lend(self, buffer: Buffer) -> NDArray:
        """Like `download`, but the array may share the buffer's memory, and keeps it alive."""
        return self.download(buffer)

    def copy_from(self, source: Device, buffer: Buffer) -> Buffer | None:
        """A direct copy of another device's buffer, or None to go through the host.

        The copy may be put off until it is used, since a buffer with a live copy is never donated.
        """
        return None

    def release_memory(self) -> None:  # noqa: B027
        """Free whatever the device holds only for reuse, such as a pool of buffers."""

    def __repr__(self) -> str:
        return f"<{self.type} {self.name}: {self.description}>"


class Executable(ABC):
    """What `Device.compile` may return in place of a plain function, to report on its work."""

    launches: int = 1
    """Kernels launched by each call."""
    builds: int = 0
    """Kernels that had to be compiled for this program, and were not found in a cache."""

    @abstractmethod
    def __call__(self, *inputs: Buffer) -> Sequence[Buffer]: ...

    def profile(self, *inputs: Buffer) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """The outputs of a call, and the time that each kernel took."""
        start = time.perf_counter()
        outputs = self(*inputs)
        return outputs, [KernelTime("program", 0.0, time.perf_counter() - start)]


class Cluster:
    """The devices of other machines, for one session.

    `workers` holds each machine's devices, which keep the `backend` and `name` that they have
    there. A device whose machine is lost raises `UnavailableError`.
    """

    def __init__(self, workers: Sequence[Sequence[Device]] = ()) -> None:
        self.devices: list[Device] = []
        for task, devices in enumerate(workers):
            for device in devices:
                device.task, device.name = task, f"/job:{WORKER_JOB}/task:{task}/{device.name}"
                self.devices.append(device)

    def close(self) -> None:
        """Free all that the session left on the workers. It may be called more than once."""


class Backend(ABC):
    """A family of devices. Making one must be cheap: only `devices` may open a driver."""

    name: ClassVar[str]
    priority: ClassVar[int] = 0
    """Backends with a higher priority are listed first."""
    contract_version: ClassVar[int] = 1
    """The oldest `CONTRACT_VERSION` that has everything this backend uses."""

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """The devices present, best first, in the same order in every process."""

    def connect(self, target: object) -> Cluster | None:
        """The cluster that a session's target means, or None if it is not this backend's kind."""
        return None
