"""The CPU's schedule for argmax and argmin of long rows, which reads each element once.

Each lane of a vector keeps the best element that it has seen, and where that was. The lanes are
compared at the end of the row.
"""

from __future__ import annotations

import numpy as np

from tensorspan.backend import is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, register, vector, widen
from tensorspan_opencl.codegen.indexing import LANE, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length


def write_first_extreme(body: Body, kernel: Kernel) -> None:
    """Write a kernel that finds, in each row, the first NaN or else the first extreme element."""
    node = kernel.first
    x, apply = node.operands[0], body.operations.apply
    (rows, length), dtype = x.shape, x.dtype
    probe = Body(body.target, kernel.reads)
    probe.value(x, variable("row", rows) * length + variable("step", length))
    lanes = Lanes.choose(body, length, run_length(probe, "step"))
    width, places = lanes.width, vector("int", lanes.width)

    def beats(new: object, old: object, width: int) -> str:
        pair = [str(old), str(new)][:: 1 if node.attrs["combine"] == "maximum" else -1]
        text = f"({apply('less', dtype, pair, width)})"
        if is_float(dtype):
            is_new_nan, is_old_nan = (apply("is_nan", dtype, [str(y)], width) for y in (new, old))
            text = f"({text} | (({is_new_nan}) & ~({is_old_nan})))"
        return text

    with each_step(body, rows, length) as row:
        first = widen(body.value(x, row * length), dtype, width)
        best, place = body.declare(register(dtype, width), first), body.declare(places, 0)
        with body.loop(0, lanes.steps) as step:
            columns, _ = lanes.at(body, variable(step, lanes.steps))
            new = widen(body.value(x, row * length + columns), dtype, width)
            start = body.text(columns - variable(LANE, width))
            here = f"((int)({start}) + ({places})({', '.join(map(str, range(width)))}))"
            wins = body.declare(places, beats(new, best, width)).text
            for kept, kind, value in (best, dtype, new), (place, np.dtype(np.int32), here):
                body.line(f"{kept} = {apply('select', kind, [wins, value, kept.text], width)};")

        names = [f".s{i:x}" * (width > 1) for i in range(width)]
        winner = body.declare(register(dtype), f"{best}{names[0]}")
        found = body.declare("int", f"{place}{names[0]}")
        for lane in names[1:]:
            rival, at = f"{best}{lane}", f"{place}{lane}"
            is_earlier_tie = f"!{beats(winner, rival, 1)} && {at} < {found}"
            with body.block(f"if ({beats(rival, winner, 1)} || ({is_earlier_tie}))"):
                body.line(f"{winner} = {rival};", f"{found} = {at};")
        body.store(node, row, Term(f"(long){found}"))
