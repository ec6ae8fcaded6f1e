"""The planner, which turns a graph into programs for devices.

It works in two rounds of passes. Each pass takes frozen data and returns new data. The first round
is `build_routine`, which runs once for each set of fetches and feeds. The second runs once for each
stage of the routine and each set of input shapes:

1. `specialise` lowers the steps to program ops.
2. `simplify` merges equal nodes, and cancels transposes.
3. `device_work` keeps the nodes that the stage's results need.
4. `narrowed` moves the heavy work to a 16-bit type, if the session asks for one.
5. `Placer` chooses a device for each step.
6. `partition` groups each device's nodes into programs.

No pass recurses along a graph's edges, so a long chain cannot overflow the stack. A pass recurses
only into the bodies of control flow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorspan._engine.graph.gc_pause import gc_paused
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.planner.ir import Routine
from tensorspan._engine.planner.passes.host_counters import count_on_host
from tensorspan._engine.planner.passes.observe import Observer, observe
from tensorspan._engine.planner.passes.pins import Pins, pin
from tensorspan._engine.planner.passes.prune import prune
from tensorspan._engine.planner.passes.purify import make_pure
from tensorspan._engine.planner.passes.structure import structure


@gc_paused()
def build_routine(
    feeds: Sequence[Tensor],
    fetches: Sequence[Tensor],
    targets: Sequence[Operation],
    observers: Callable[[Operation], Sequence[Observer]] | None = None,
    pins: Pins | None = None,
) -> Routine:
    """The pure steps that compute `fetches` and run `targets`, given values for `feeds`."""
    # 1. Keep only the operations that are needed, and cut the graph at the feeds.
    block = prune(feeds, fetches, targets)
    # 2. Apply the session's pins, and pass the pins of calls and loops on to their bodies.
    block = pin(block, pins)
    # 3. Inline calls, and turn Switch/Merge control flow into host steps that hold bodies.
    block = structure(block)
    # 4. Add a host step beside each operation that the user watches.
    if observers:
        block = observe(block, observers)
    # 5. Keep loop counters on the host, so that an iteration need not wait for a device.
    block = count_on_host(block)
    # 6. Turn reads and writes of variables into plain inputs and outputs.
    return make_pure(block)
