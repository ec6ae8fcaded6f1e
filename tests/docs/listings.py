"""The listings on the architecture page, which come from running that page's own example."""

from unittest import mock

import tensorspan as ts
from tensorspan._engine.planner import build_routine
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import lower
from tensorspan_opencl.runtime.device import OpenCLDevice
from tensorspan_opencl.target import Target
from tests.docs.pages import blocks, run_python

# A fixed GPU, so that the listings are the same on every machine.
TARGET = Target(gpu=True, units=16, width=4, group_size=256, local_bytes=2**15, max_arguments=128)
MEMORY_BYTES = 2**33


def routine_text(routine):
    def names(slots):
        return ", ".join(slot.name for slot in slots)

    steps = [
        f"{names(step.outputs)} = " * bool(step.outputs)
        + f"{step.origin.type}({names(step.inputs)})"
        + (f"  # pinned to {step.device}" if step.device else "")
        for step in routine.steps
    ]
    return "\n".join(
        [
            f"feeds: [{names(routine.inputs)}]  reads: [{names(routine.reads.values())}]",
            *(f"  {step}" for step in steps),
            f"fetches: [{names(routine.outputs)}]  writes: [{names(routine.writes.values())}]",
        ]
    )


def kernel_text(program):
    (launch,) = plan_launches(lower(program, TARGET), TARGET)
    return launch.template.fill(launch.constants).text


def listings(page):
    example = {}
    spy = mock.patch.object(
        OpenCLDevice, "compile", autospec=True, side_effect=OpenCLDevice.compile
    )
    with ts.Graph().as_default(), spy as compiling:
        for block in blocks(page):
            if block.language == "python":
                run_python(page, block, example)
        x, total = example["x"], example["total"]
        card = mock.patch.object(example["sess"].list_devices()[0], "memory_bytes", MEMORY_BYTES)
        with example["sess"] as session, card:
            partitions = session.explain(total, example["feed"])
        routine = build_routine([x], [total], [])
    _, program = compiling.call_args.args
    return {
        "routine": f"```text\n{routine_text(routine)}\n```",
        "partitions": f"```text\n{partitions}\n```",
        "program": f"```text\n{program}\n```",
        "kernel": f"```c\n{kernel_text(program)}\n```",
    }
