"""Kernels in which each element of the results is computed on its own."""

from __future__ import annotations

import math

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length


def write_map(body: Body, kernel: Kernel) -> None:
    size, trial = kernel.first.size, Body(body.target, kernel.reads)
    write_roots(trial, kernel, variable("here", size))
    lanes = Lanes.choose(body, size, run_length(trial, "here"), math.prod(kernel.first.shape[1:]))
    with each_step(body, lanes.steps, lanes.width) as step:
        write_roots(body, kernel, lanes.at(body, step)[0])


def write_roots(body: Body, kernel: Kernel, position: Index) -> None:
    """Compute the roots of a kernel, which all have one size, and store those that are needed."""
    for root in kernel.roots:
        body.value(root, position)
    body.save(kernel.writes, position)
