"""The kernels that a device has built: in memory, then on disk, and only then from source."""

from __future__ import annotations

import functools
import warnings
from collections import OrderedDict
from collections.abc import Sequence

import pyopencl as cl

from tensorspan.errors import UnavailableError
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler.variants import Source, program_text
from tensorspan_opencl.runtime import drivers, pocl, pocl_builtins
from tensorspan_opencl.runtime.binary_cache import BinaryCache

_REMEMBERED = 2048
# Rises when the same kernel comes to be built or saved differently.
_FORMAT = 6


class Library:
    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        pocl.name_processor(device)
        self._context, self._device = context, device
        self._options = drivers.build_options(device)
        facts = [device.platform.version, device.name, device.version, device.driver_version]
        self._disk = BinaryCache(repr([*facts, self._options, _FORMAT]))
        self._programs: OrderedDict[str, cl.Program] = OrderedDict()

    def kernels(self, sources: Sequence[Source]) -> tuple[list[cl.Kernel], int]:
        """A new kernel object for each source, and how many of them had to be built."""
        pocl.require_linker(self._device)
        absent = {source.name: source for source in sources if source.name not in self._programs}
        loaded: dict[str, cl.Program | None] = {}
        for name in list(absent):
            if (binary := self._disk.find(name)) is None:
                continue
            if binary not in loaded:
                loaded[binary] = self._load(binary)
            if (program := loaded[binary]) and name in program.kernel_names.split(";"):
                self._programs[name] = program
                del absent[name]
        if absent:
            # A driver's cost is mostly for each program, so all the new kernels share one.
            self._programs.update(dict.fromkeys(absent, self._build(list(absent.values()))))

        kernels = [cl.Kernel(self._programs[source.name], source.name) for source in sources]
        for source in sources:
            self._programs.move_to_end(source.name)
        while len(self._programs) > _REMEMBERED:
            self._programs.popitem(last=False)
        return kernels, len(absent)

    def _load(self, name: str) -> cl.Program | None:
        if (binary := self._disk.load(name)) is None:
            return None
        try:
            return self._from_binary(binary)
        except cl.Error:
            return None

    def _build(self, sources: Sequence[Source]) -> cl.Program:
        text = program_text(sources)
        if pocl.is_pocl(self._device) and drivers.kind_of(self._device) == "CPU":
            text = pocl_builtins.corrected(text)
        try:
            program = self._built(cl.Program(self._own_context, text))
            (binary,) = program.binaries
            if ptx.needs_second_build(text):
                binary = ptx.uncommented(binary)
                program = self._from_binary(binary)
            elif self._own_context is not self._context:
                program = self._from_binary(binary)
        except cl.Error as error:
            raise UnavailableError(
                f"the OpenCL driver of {self._device.name} could not build a kernel. Update the "
                f"driver, or use another device. It said: {str(error)[:2000]}"
            ) from error
        self._disk.save(bytes(binary), (source.name for source in sources))
        return program

    @functools.cached_property
    def _own_context(self) -> cl.Context:
        """Where sources are built. In a shared context, PoCL's binaries and devices don't pair."""
        return self._context if self._context.num_devices == 1 else cl.Context([self._device])

    def _from_binary(self, binary: bytes) -> cl.Program:
        return self._built(cl.Program(self._context, [self._device], [binary]))

    def _built(self, program: cl.Program) -> cl.Program:
        # Without this attribute, pyopencl asks the driver for a kernel of that name.
        vars(program).setdefault("_source", None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program.build(self._options, [self._device], cache_dir=False)  # type: ignore[arg-type]
        return program
