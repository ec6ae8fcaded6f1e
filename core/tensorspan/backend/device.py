"""The classes that a backend implements, and that a session calls.

A `Backend` lists its `Device`s. A session asks a device which nodes it `supports`, gathers those
nodes into programs, and has the device `compile` each program. In each run, the session calls
`upload` for the inputs, then the compiled functions, then `download` for the results.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from tensorspan.backend.program import Node, Program
from tensorspan.dtypes import NDArray, NumpyDType, extra_name

CONTRACT_VERSION = 2
"""The version of this contract. It rises with each addition, and nothing is ever removed."""
# The job name that device queries use for a cluster's machines, as in `/job:worker/task:0`.
WORKER_JOB = "worker"

Buffer: TypeAlias = Any
"""Data on one device, as an object of any type that the backend chooses.

The session never looks inside a buffer: it only holds it and hands it back. There is no call that
frees a buffer, so its memory must be freed when the last reference to it is dropped.
"""
Compiled: TypeAlias = Callable[..., Sequence[Buffer]]
"""A compiled program, which takes a buffer for each input and returns one for each output."""


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The rough speeds of a device, which a session uses to choose among devices.

    The session estimates a kernel's time as `launch` plus the longer of its arithmetic (from
    `flops` or `elements`) and its memory traffic (from `memory_bandwidth`). It estimates a
    transfer's time as `latency` plus the bytes divided by `transfer_bandwidth`. The figures affect
    only where work runs.
    """

    flops: float
    """Floating-point operations per second in a large float32 matmul. A multiply-add is two."""
    elements: float
    """Results per second of a simple elementwise op, such as `add`, without its memory traffic."""
    memory_bandwidth: float
    """Bytes per second that a kernel reads from or writes to the device's memory."""
    transfer_bandwidth: float
    """Bytes per second copied between the host and the device, in either direction."""
    latency: float = 0.0
    """The fixed cost, in seconds, of one transfer, or of calling a program and waiting for it."""
    launch: float = 0.0
    """The fixed cost, in seconds, of launching one kernel."""
    build: float = 0.0
    """The seconds that compiling takes for each kernel of a program."""
    fuses: bool = False
    """Whether elementwise and movement ops join neighbouring kernels, and so need no launch."""
    sorting: float = 0.0
    """Elements per second that `argsort` orders in one long row. 0 derives it from `elements`."""


@dataclass(frozen=True)
class KernelTime:
    """The timing of one kernel launch, as `Executable.profile` reports it."""

    name: str
    """The kernel's name in profiles."""
    start: float
    """The seconds from the start of the program's call to the start of this kernel."""
    seconds: float
    """How long the kernel ran."""
    nodes: tuple[int, ...] = ()
    """The positions in `Program.nodes` of the nodes that the kernel computed."""


class Device(ABC):
    """A processor that holds buffers and runs programs.

    A subclass implements `supports`, `upload`, `download` and `compile`. The other members have
    defaults, and exist to make the device quicker or to describe it.

    One instance serves every session in the process, so its methods may be called from several
    threads at once.

    Raise `MemoryError` or `ResourceExhaustedError` when memory runs out: the session then frees
    what it can and tries again. Raise `UnavailableError` when the device's compiler does not work.
    An exception that is neither a `MemoryError` nor one of `tensorspan.errors` reaches the user as
    an `InternalError` that names the device.
    """

    type: Literal["CPU", "GPU", "ACCELERATOR"] = "CPU"
    """The kind of hardware, which queries such as `gpu:0` select by."""
    description: str = ""
    """One line about the hardware, which `tensorspan devices` shows."""
    driver_version: str = ""
    """The version of the device's driver, which `tensorspan bench` saves with its results."""
    costs: Costs | None = None
    """The device's speeds. A device without them is used only when the user names it."""
    strict: bool = False
    """Whether runs on this device also check conditions that an op leaves to its caller.

    TOSA's REQUIRE conditions are an example. The session adds the checks as ordinary nodes.
    """
    memory_bytes: int | None = None
    """How much the device can hold, or None if that is not known. Larger models are cut to fit."""
    takes_sizes: bool = False
    """Whether nodes and programs may hold symbolic sizes, so that one program serves many shapes.

    See `tensorspan.backend.sizes`. Other devices are given a new program for each set of shapes.
    """
    extra_dtypes: Collection[str] = ()
    """The names of those `EXTRA_DTYPES` that the device can hold, such as "bfloat16".

    A node or an array of any other extra dtype never reaches the device, not even `supports`.
    """

    # tensorspan sets the next three when it lists the devices. A backend leaves them alone.
    backend: str = ""
    """The name of the device's backend, such as `opencl`."""
    name: str = ""
    """The name in queries and reports, such as `opencl:0`."""
    task: int | None = None
    """The index of the device's worker in a `Cluster`, or None for a device of this machine."""

    @abstractmethod
    def supports(self, node: Node) -> bool | str:
        """Return True if the device can run `node`, and otherwise a string that says why not.

        The answer may depend on the node's op, dtypes, shapes and attributes. Users see the reason
        in reports and errors, so write a clause such as "it has no float64". A declined composite
        is offered again as simpler ops. A declined primitive goes to another device.
        """

    @abstractmethod
    def upload(self, array: NDArray) -> Buffer:
        """Copy `array` into a new buffer. The array may be empty, have rank 0, or be strided."""

    @abstractmethod
    def download(self, buffer: Buffer) -> NDArray:
        """Wait until `buffer` is computed, and copy it into a new array of its dtype and shape."""

    @abstractmethod
    def compile(self, program: Program) -> Compiled:
        """Return a function that runs `program`, all of whose nodes the device supports.

        The function takes one buffer for each of `program.inputs`, as positional arguments, and
        returns a sequence with one buffer for each of `program.outputs`. It may be an `Executable`,
        which also reports on its kernels. These rules apply:

        - The function may return before the work is done, because `download` and `wait` do the
          waiting.
        - It leaves its inputs unchanged, except that it may overwrite those in `program.donated`.
          If it raises, it has overwritten none of them, since the session may call it again.
        - A later call never writes to a buffer that an earlier call returned as an output.
        - The session never calls one compiled function from two threads at once.
        """

    def supports_all(self, nodes: Sequence[Node]) -> Sequence[bool | str]:
        """Return the answer of `supports` for each node, in order.

        Override this method if each question is slow, as it is for a device on another machine.
        """
        return [self.supports(node) for node in nodes]

    def review(self, program: Program) -> Mapping[int, str]:
        """Return a reason for each node that the device cannot run as a part of this program.

        The keys are positions in `program.nodes`. This is how a device takes an op only in
        combination with others: `supports` accepts the op, and this method declines it wherever it
        stands alone. The session moves the graph ops of the declined nodes, and asks again about
        what is left. It must be quick, since `explain` calls it too.
        """
        return {}

    def matches(self, words: Sequence[str]) -> bool:
        """Return whether this device fits the words of a query that only its backend understands.

        For the query `opencl:nvidia:0`, `words` holds just "nvidia". The words are in lower case.
        """
        return False

    def wait(self) -> None:  # noqa: B027
        """Block until all work given to the device is done.

        A device that works asynchronously must override this method, or its timings will be wrong.
        """

    def borrow(self, array: NDArray) -> Buffer:
        """Like `upload`, but the buffer may share the array's memory, which saves a copy.

        A device that shares memory here or in `lend`, or that overwrites donated inputs, takes on
        one more rule: a program's outputs must share no memory with its inputs or with each other.
        Otherwise a write to one array could change another.
        """
        return self.upload(array)

    def lend(self, buffer: Buffer) -> NDArray:
        """Like `download`, but the array may share the buffer's memory, which saves a copy.

        The array must keep that memory alive. The rule under `borrow` applies here too.
        """
        return self.download(buffer)

    def copy_from(self, source: Device, buffer: Buffer) -> Buffer | None:
        """Copy a buffer of the device `source` straight to this device, and return the copy.

        Return None if there is no direct way, and the session will copy through the host. The copy
        may be put off until it is used, because the session never donates a buffer that has a live
        copy.
        """
        return None

    def release_memory(self) -> None:  # noqa: B027
        """Free the memory that the device holds only for reuse, such as a pool of buffers.

        The session calls this method when memory runs out, and when the session closes.
        """

    def __repr__(self) -> str:
        return f"<{self.type} {self.name}: {self.description}>"


def missing_dtype(device: Device, dtypes: Iterable[NumpyDType]) -> str | None:
    """Return the reason why `device` must not be given one of `dtypes`, or None."""
    for name in map(extra_name, dtypes):
        if name and name not in device.extra_dtypes:
            return f"it has no {name}"
    return None


def offer(device: Device, nodes: Sequence[Node]) -> list[bool | str]:
    """Return True or a reason for each node. The device is asked only about dtypes that it has."""
    reasons = [missing_dtype(device, {x.dtype for x in (*n.inputs, n.output)}) for n in nodes]
    asked = [node for node, reason in zip(nodes, reasons, strict=True) if reason is None]
    answers = iter(device.supports_all(asked))
    return [reason or next(answers) for reason in reasons]


class Executable(ABC):
    """A compiled program that can count and time its kernels.

    `Device.compile` may return one in place of a plain function. A subclass implements `__call__`.
    The counts and timings appear in a run's report.
    """

    launches: int = 1
    """How many kernels each call launches."""
    builds: int = 0
    """How many kernels had to be compiled for this program. Those found in a cache do not count."""

    @abstractmethod
    def __call__(self, *inputs: Buffer) -> Sequence[Buffer]:
        """Run the program and return its outputs, under the rules of `Device.compile`."""

    def profile(self, *inputs: Buffer) -> tuple[Sequence[Buffer], Sequence[KernelTime]]:
        """Run the program, and return its outputs together with the time of each kernel.

        By default, the whole call is timed as one kernel.
        """
        start = time.perf_counter()
        outputs = self(*inputs)
        return outputs, [KernelTime("program", 0.0, time.perf_counter() - start)]


class Cluster:
    """The devices of other machines, as one session sees them.

    `workers` holds a sequence of devices for each machine. Each device arrives with the `backend`
    and `name` that it has on its own machine. The cluster sets its `task`, and puts
    `/job:worker/task:N/` before its name. `devices` then lists them all.

    A device whose machine is lost must raise `UnavailableError`.
    """

    def __init__(self, workers: Sequence[Sequence[Device]] = ()) -> None:
        self.devices: list[Device] = []
        for task, devices in enumerate(workers):
            for device in devices:
                device.task, device.name = task, f"/job:{WORKER_JOB}/task:{task}/{device.name}"
                self.devices.append(device)

    def close(self) -> None:
        """Free everything that the session left on the workers. A second call must be harmless."""


class Backend(ABC):
    """A family of devices, such as all that OpenCL can reach.

    A subclass sets `name` and implements `devices`. Every process that runs a session creates every
    installed backend, so creating one must be cheap: only `devices` may open a driver.
    """

    name: ClassVar[str]
    """The backend's name in device queries: a letter, then letters, digits or underscores.

    It must not be a word that queries already use, such as `gpu` or `job`.
    """
    priority: ClassVar[int] = 0
    """The backend's rank in lists of devices. A higher priority comes first."""
    contract_version: ClassVar[int] = 1
    """The oldest `CONTRACT_VERSION` that has everything this backend uses.

    An older tensorspan sets the backend aside, and tells the user to upgrade.
    """

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """Return the devices present, best first.

        The order must be the same in every process, because a device's position is part of its
        name. If this method raises an exception, the backend is set aside and the others keep
        working.
        """

    def connect(self, target: object) -> Cluster | None:
        """Return the cluster that `target`, the first argument of `Session`, refers to.

        Return None if the backend does not handle this kind of target. The session closes the
        cluster.
        """
        return None
