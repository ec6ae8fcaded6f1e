"""The schedule for `append`, which writes a few rows into a store. See `compiler.appends`."""

from __future__ import annotations

import math

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import variable
from tensorspan_opencl.extents import common_factor
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length


def write_append(body: Body, kernel: Kernel) -> None:
    """Write a kernel that computes the new rows, and stores each in its place."""
    node = kernel.first
    rows, axis = node.operands[1], node.attrs["axis"]
    row, run = math.prod(node.shape[axis + 1 :]), math.prod(rows.shape[axis:])
    probe = Body(body.target, kernel.reads)
    probe.value(rows, variable("here", rows.size))
    lanes = Lanes.choose(body, rows.size, common_factor(run, run_length(probe, "here")))
    with each_step(body, lanes.steps, lanes.width) as step:
        for position, _ in lanes.each(body, step):
            outer, inner = divmod(position, run)
            place = (outer * node.shape[axis] + node.attrs["start"]) * row + inner
            body.store(node, place, body.value(rows, position))
