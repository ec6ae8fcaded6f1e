"""Getting a device's kernels: from memory, then from disk, and only then from a compiler."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tensorspan.errors import UnavailableError
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler.templates import Source, program_text
from tensorspan_opencl.runtime import builder_main, builders, drivers, pocl, pocl_builtins
from tensorspan_opencl.runtime.binary_cache import BinaryCache

_MAX_IN_MEMORY = 2048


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

    def get(self, sources: Sequence[Source]) -> tuple[list[cl.Kernel], int]:
        """Return a new kernel object for each source, and how many kernels had to be built."""
        programs: dict[str, Any] = {x.name: self._programs.get(x.name) for x in sources}
        programs |= self._from_disk([name for name, found in programs.items() if found is None])
        absent = {source.name: source for source in sources if programs[source.name] is None}
        if absent:
            # Much of a compiler's cost is for each program, so all the new kernels share one.
            programs |= dict.fromkeys(absent, self._build(list(absent.values())))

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

    def _build(self, sources: Sequence[Source]) -> Any:
        pocl.require_linker(self._device)
        pocl.require_room(self._device, 0)
        text = program_text(sources)
        if pocl.is_pocl(self._device) and drivers.kind_of(self._device) == "CPU":
            text = pocl_builtins.corrected(text)
        try:
            binary = self._compile(text)
            if ptx.needs_second_build(text):
                binary = ptx.uncommented(binary)
            if self._uses_builders and not pocl.is_pocl(self._device):
                # NVIDIA's binary is assembly text, which is compiled when it is loaded. A builder
                # loads it first, and that leaves the machine code in the driver's own cache.
                builders.request(self._device, binary)
            program = self._load(binary)
        except (builders.BuildError, cl.Error) as error:
            raise UnavailableError(
                f"the OpenCL driver of {self._device.name} could not build a kernel. Update the "
                f"driver, or use another device. The cause: {str(error)[:2000]}"
            ) from error
        self._disk.save(binary, (source.name for source in sources))
        return program

    def _compile(self, text: str) -> bytes:
        """Turn source into a binary. Only if no child can open the device is that done here."""
        if self._uses_builders:
            try:
                binary: bytes = builders.request(self._device, text)
                return binary
            except builders.Unreachable:
                pocl.require_room(self._device, 100 * len(text))
                self._uses_builders = False
        builder_main.rename_processor(self._device, drivers.stand_in_processor(self._device))
        # In a context of several devices, PoCL does not say which binary belongs to which.
        context = self._context if self._context.num_devices == 1 else cl.Context([self._device])
        program = builder_main.build(context, self._device, text, self._options)
        return bytes(program.get_info(cl.program_info.BINARIES)[0])

    def _load(self, binary: bytes) -> Any:
        pocl.require_room(self._device, len(binary))
        return builder_main.build(self._context, self._device, binary, self._options)
