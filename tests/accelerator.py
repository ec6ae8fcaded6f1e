"""A mock of a small accelerator, which is as particular as the real ones are.

It has only float16, and little memory. It takes `add`, and `matmul` and `conv2d` with constant
weights, but no convolution with groups or dilation. Of `maximum` it has only relu, and only when
that is fused after one of those three. numpy does its arithmetic.

Pass it to a session as it is: `ts.Session(devices=[Accelerator()])`.
"""

import dataclasses
import weakref

import numpy as np

from tensorspan.backend import Costs, Device, Program, Value
from tensorspan_numpy.device import NumpyDevice
from tests.fakes import FAST, Held

RELU_FOLLOWS = ("conv2d", "matmul", "add")


@dataclasses.dataclass(eq=False, repr=False)
class Accelerator(Device):
    """It keeps its compiled `programs`, and the `peak` of the bytes that it has held."""

    memory_bytes: int | None = 16 * 2**20
    name: str = "npu:0"
    costs: Costs | None = FAST
    type: str = "ACCELERATOR"
    description: str = "a mock of a small accelerator"

    def __post_init__(self):
        self.buffers = weakref.WeakSet()
        self.programs = []
        self.peak = 0

    @property
    def used(self):
        return sum(buffer.array.nbytes for buffer in list(self.buffers))

    def supports(self, node):
        if node.op not in (*RELU_FOLLOWS, "maximum", "full"):
            return f"it has no {node.op}"
        if node.output.dtype != np.float16:
            return "it has only float16"
        if node.op == "full":
            return node.output.shape == () or "it makes only scalars"
        if node.op == "maximum":
            floor = node.inputs[1]
            is_zero = floor.shape == () and floor.known is not None and floor.known == 0
            return bool(is_zero) or "its only maximum is relu"
        if node.op != "add" and not node.inputs[1].is_constant:
            return "it takes only constant weights"
        if node.op == "conv2d" and (node.attrs["groups"] != 1 or node.attrs["dilations"] != (1, 1)):
            return "it has no groups or dilation"
        return True

    def review(self, program):
        fusable = {node.output for node in program.nodes if node.op in RELU_FOLLOWS}
        return {
            position: "its relu must follow a conv2d, a matmul or an add"
            for position, node in enumerate(program.nodes)
            if node.op == "maximum" and node.inputs[0] not in fusable
        }

    def upload(self, array):
        if array.dtype != np.float16:
            raise TypeError(f"it cannot hold {array.dtype}")
        needed = self.used + array.nbytes
        if self.memory_bytes is not None and needed > self.memory_bytes:
            raise MemoryError(f"it has {self.memory_bytes} bytes, and needs {needed}")
        self.peak = max(self.peak, needed)
        held = Held(np.array(array))
        self.buffers.add(held)
        return held

    def download(self, buffer):
        return buffer.array.copy()

    def kernel(self, node):
        """Return a function from the arrays of the node's operands to that of its result."""
        operands = tuple(Value(i, x.dtype, x.shape) for i, x in enumerate(node.inputs))
        result = Value(len(operands), node.output.dtype, node.output.shape)
        alone = dataclasses.replace(node, inputs=operands, output=result)
        compiled = NumpyDevice().compile(Program(operands, (alone,), (result,)))
        return lambda *arrays: np.asarray(compiled(*arrays)[0])

    def compile(self, program):
        assert all(self.supports(node) is True for node in program.nodes), program
        assert not self.review(program), program
        self.programs.append(program)
        kernels = [self.kernel(node) for node in program.nodes]
        last_use = {x: node for node in program.nodes for x in node.inputs}

        def call(*buffers):
            # Intermediate results take memory too, each until its last use.
            held = dict(zip(program.inputs, buffers, strict=True))
            try:
                for node, kernel in zip(program.nodes, kernels, strict=True):
                    held[node.output] = self.upload(kernel(*(held[x].array for x in node.inputs)))
                    for x in set(node.inputs).difference(program.outputs):
                        if last_use[x] is node:
                            del held[x]
                return [held[x] for x in program.outputs]
            finally:
                held.clear()

        return call
