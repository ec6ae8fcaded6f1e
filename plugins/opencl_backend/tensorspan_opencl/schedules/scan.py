"""The schedule for running sums and products."""

from __future__ import annotations

from tensorspan.backend import is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import register
from tensorspan_opencl.codegen.indexing import variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import each_step, whole_vectors


def write_scan(body: Body, kernel: Kernel) -> None:
    """Write a kernel in which each step walks along the middle axis, for one vector of columns."""
    node = kernel.first
    (outer, length, inner), combine = node.shape, node.attrs["combine"]
    vectors, lane = whole_vectors(body, inner)
    with each_step(body, outer * vectors, length * lane.width) as step:
        row, column = divmod(step, vectors)
        # A sum starts from -0.0, because adding that changes nothing, not even the sign of a zero.
        identity = 1 if combine == "mul" else "-0.0f" if is_float(node.dtype) else 0
        total = body.declare(register(node.dtype, lane.width), identity, lane.width)
        with body.loop(0, body.argument(length)) as i:
            at = (row * length + variable(i, length)) * inner + column * lane.width + lane
            element = body.value(node.operands[0], at)
            body.line(f"{total} = {body.combine(combine, node.dtype, total, element)};")
            body.store(node, at, total)
