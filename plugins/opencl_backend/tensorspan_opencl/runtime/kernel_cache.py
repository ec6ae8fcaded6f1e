"""Getting a device's kernels: from memory, then from disk, and only then from a compiler."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tensorspan.errors import UnavailableError
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler.templates import KERNEL_PREFIX, Source, program_text
from tensorspan_opencl.runtime import builder_main, builders, drivers, pocl, pocl_builtins
from tensorspan_opencl.runtime.binary_cache import BinaryCache

_MAX_IN_MEMORY = 2048
# The work of a build is counted in bytes of source, with this many more for each kernel.
_WORK_PER_KERNEL = 2000
# Much of a compiler's cost is for each program, so no less work than this gets one of its own.
_LEAST_WORK = 32_000
_NODES_OF_A_LARGE_PROGRAM = 100


class KernelCache:
    """The built programs of one device, by the names of their kernels.

    It takes no lock, so that a long build holds up nothing else. Two threads that need the same
    new kernel at the same time both build it.
    """

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self._context, self._device = context, device
        self._options = drivers.build_options(device)
        self._disk = BinaryCache(drivers.cache_key(device))
        self._programs: OrderedDict[str, Any] = OrderedDict()
        self._uses_builders = True
        self._is_cold = not self._disk.has_any(KERNEL_PREFIX)

    def expect(self, nodes: int) -> None:
        """Get ready for a program with this many nodes, whose kernels are about to be written."""
        if self._is_cold and self._uses_builders and nodes >= _NODES_OF_A_LARGE_PROGRAM:
            self._is_cold = False
            builders.start_early(self._device)

    def get(self, sources: Sequence[Source]) -> tuple[list[cl.Kernel], int]:
        """Return a new kernel object for each source, and how many kernels had to be built."""
        programs: dict[str, Any] = {x.name: self._programs.get(x.name) for x in sources}
        programs |= self._from_disk([name for name, found in programs.items() if found is None])
        absent = {source.name: source for source in sources if programs[source.name] is None}
        if absent:
            programs |= self._build(list(absent.values()))

        for name, program in programs.items():
            self._programs.pop(name, None)  # The most recently used come last.
            self._programs[name] = program
        while len(self._programs) > _MAX_IN_MEMORY:
            self._programs.popitem(last=False)
        return [cl.Kernel(programs[source.name], source.name) for source in sources], len(absent)

    def _from_disk(self, names: Sequence[str]) -> dict[str, Any]:
        """The programs of those kernels that the disk has, whole and acceptable to the driver."""
        entries = {name: self._disk.find(name) for name in names}
        programs: dict[str, Any] = {}
        for entry in filter(None, set(entries.values())):
            with contextlib.suppress(cl.Error):
                if binary := self._disk.load(entry):
                    program = self._load(binary)
                    held = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
                    programs |= {name: program for name in held if entries.get(name) == entry}
        return programs

    def _build(self, sources: Sequence[Source]) -> dict[str, Any]:
        """Build these kernels, and return the program of each."""
        pocl.require_linker(self._device)
        pocl.require_room(self._device, 0)
        parts = _shared_out(sources, builders.most_at_once(self._device))
        texts = [program_text(part) for part in parts]
        if pocl.is_pocl(self._device) and drivers.kind_of(self._device) == "CPU":
            texts = [pocl_builtins.corrected(text) for text in texts]
        try:
            binaries = [
                ptx.uncommented(binary) if ptx.needs_second_build(text) else binary
                for text, binary in zip(texts, self._compile(texts), strict=True)
            ]
            if self._uses_builders and not pocl.is_pocl(self._device):
                # NVIDIA's binary is assembly text, which is compiled when it is loaded. A builder
                # loads it first, and that leaves the machine code in the driver's own cache.
                builders.request_all(self._device, binaries)
            programs = [self._load(binary) for binary in binaries]
        except (builders.BuildError, cl.Error) as error:
            raise UnavailableError(
                f"the OpenCL driver of {self._device.name} could not build a kernel. Update the "
                f"driver, or use another device. The cause: {str(error)[:2000]}"
            ) from error
        for part, binary in zip(parts, binaries, strict=True):
            self._disk.save(binary, (source.name for source in part))
        return {x.name: built for part, built in zip(parts, programs, strict=True) for x in part}

    def _compile(self, texts: Sequence[str]) -> list[bytes]:
        """Turn sources into binaries. Only if no child can open the device is that done here."""
        if self._uses_builders:
            try:
                return builders.request_all(self._device, texts)
            except builders.Unreachable:
                pocl.require_room(self._device, 100 * sum(map(len, texts)))
                self._uses_builders = False
        builder_main.rename_processor(self._device, drivers.stand_in_processor(self._device))
        # In a context of several devices, PoCL does not say which binary belongs to which.
        context = self._context if self._context.num_devices == 1 else cl.Context([self._device])
        programs = [builder_main.build(context, self._device, x, self._options) for x in texts]
        return [bytes(program.get_info(cl.program_info.BINARIES)[0]) for program in programs]

    def _load(self, binary: bytes) -> Any:
        pocl.require_room(self._device, len(binary))
        return builder_main.build(self._context, self._device, binary, self._options)


def _shared_out(sources: Sequence[Source], most: int) -> list[list[Source]]:
    """Divide `sources` into at most `most` parts that take about equally long to build."""

    def work(part: Sequence[Source]) -> int:
        return sum(len(source.text) + _WORK_PER_KERNEL for source in part)

    count = max(min(most, len(sources), work(sources) // _LEAST_WORK), 1)
    parts: list[list[Source]] = [[] for _ in range(count)]
    loads = [0] * count
    for source in sorted(sources, key=lambda source: -len(source.text)):
        lightest = loads.index(min(loads))
        parts[lightest].append(source)
        loads[lightest] += work([source])
    return parts
