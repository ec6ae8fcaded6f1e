"""A GPU that is really numpy, and that can be made to refuse, to fail or to be wrong."""

import dataclasses
import weakref

import numpy as np

from tensorspan.backend import Backend, Costs, Device, Program, discovery
from tensorspan_numpy.device import NumpyDevice

FAST = Costs(
    flops=4e13,
    elements=5e12,
    memory_bandwidth=2e12,
    transfer_bandwidth=4e10,
    latency=2e-5,
    launch=8e-6,
    build=0.002,
    fuses=True,
)


class Held:
    def __init__(self, array):
        self.array = array


@dataclasses.dataclass(eq=False, repr=False)
class FakeDevice(Device):
    """`spoil(program, node, result)` gives each node's result. `memory` counts bytes."""

    refuses: tuple = ()
    spoil: object = None
    on_compile: object = None
    memory: float = np.inf
    costs: Costs | None = FAST
    type: str = "GPU"
    description: str = "a fake"

    def __post_init__(self):
        self.buffers = weakref.WeakSet()
        self.programs = []

    @property
    def used(self):
        return sum(buffer.array.nbytes for buffer in list(self.buffers))

    def supports(self, node):
        return f"it has no {node.op}" if node.op in self.refuses else NumpyDevice().supports(node)

    def upload(self, array):
        if self.used + array.nbytes > self.memory:
            raise MemoryError("it is full")
        held = Held(np.array(array))
        self.buffers.add(held)
        return held

    def download(self, buffer):
        return buffer.array.copy()

    def compile(self, program):
        if self.on_compile:
            self.on_compile(program)
        self.programs.append(program)
        kernels = [
            NumpyDevice().compile(Program(tuple(dict.fromkeys(x.inputs)), (x,), (x.output,)))
            for x in program.nodes
        ]

        def call(*buffers):
            arrays = {x: held.array for x, held in zip(program.inputs, buffers, strict=True)}
            for node, kernel in zip(program.nodes, kernels, strict=True):
                (result,) = kernel(*(arrays[x] for x in dict.fromkeys(node.inputs)))
                arrays[node.output] = self.spoil(program, node, result) if self.spoil else result
            return [self.upload(np.asarray(arrays[x])) for x in program.outputs]

        return call


class Fakes(Backend):
    name = "fake"

    def __init__(self, monkeypatch):
        self._devices = []
        self._others = [x for x in discovery.plugins() if x.name in ("numpy", "reference")]
        self._plugins = tuple(self._others)
        monkeypatch.setattr(discovery, "_load_plugins", lambda: self._plugins)

    def devices(self):
        return self._devices

    def add(self, **options):
        self._devices.append(FakeDevice(**options))
        self._plugins = (discovery.Plugin(self.name, self), *self._others)
        return self._plugins[0].devices()[-1]
