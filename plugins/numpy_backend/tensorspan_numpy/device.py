"""The device whose buffers are numpy arrays."""

from __future__ import annotations

import os

import numpy as np

from tensorspan.backend import EXTRA_DTYPES, Costs, Device, Executable, Node, Program
from tensorspan_numpy.compiler import CompiledProgram
from tensorspan_numpy.kernels import BUILDERS, NDArray


class NumpyDevice(Device):
    description = f"numpy {np.__version__} on the host"
    extra_dtypes = EXTRA_DTYPES
    takes_sizes = True
    costs = Costs(
        flops=50e9 * min(os.cpu_count() or 1, 16),  # Only BLAS uses more than one core.
        elements=4e9,
        memory_bandwidth=11e9,
        transfer_bandwidth=1e15,  # Arrays are shared with the host, and never copied.
        latency=1e-6,
        launch=1e-6,
        build=3e-5,
    )

    def supports(self, node: Node) -> bool | str:
        if node.op not in BUILDERS or not BUILDERS[node.op].takes(node):
            return f"it has no kernel for this {node.op} that beats the definition"
        return True

    def upload(self, array: NDArray) -> NDArray:
        return np.array(array, order="C")

    def download(self, buffer: NDArray) -> NDArray:
        return np.array(buffer, order="C")

    def borrow(self, array: NDArray) -> NDArray:
        return array

    def lend(self, buffer: NDArray) -> NDArray:
        return buffer

    def compile(self, program: Program) -> Executable:
        return CompiledProgram(program)
