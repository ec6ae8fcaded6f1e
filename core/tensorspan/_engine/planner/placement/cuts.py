"""Cutting a stage that is too large for a device into a few contiguous parts.

Each step gets a *position*, which is about how deep in the model it is. A device then takes the
steps before some position, its *cut*, and the next device takes what follows.

Positions follow the weights. A step that is the first to read some weights starts a new position.
A later step that reads the same weights goes back to that position, so gradients and updates stay
with their variables. Any other step has the position of the last step that it waits for.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes
from tensorspan._engine.planner.placement.edges import Edges
from tensorspan._engine.planner.placement.memory import Claims, memory_use
from tensorspan.backend.device import Device
from tensorspan.backend.sizes import current

# Smaller values, such as a learning rate, are copied to wherever they are needed.
_SMALLEST_WEIGHTS_BYTES = 256
# So is a constant below this share of all weights, such as a table that every layer looks into.
_SHARED_CONSTANT_SHARE = 0.02
# A cut first leaves this share of a budget free, so that larger inputs need not move any weights.
_HEADROOM = 0.1

Cuts = Mapping[Device, float]
# Gives each step's device under some cuts, or None if no device is left for it.
Assign = Callable[[Cuts], Mapping[StepNodes, "Device | None"]]


class Cutter:
    """Finds the cuts of one stage."""

    def __init__(self, device_work: DeviceWork, edges: Edges) -> None:
        self._work, self._edges = device_work, edges

    @functools.cached_property
    def weights(self) -> dict[StepNodes, dict[Hashable, int]]:
        """For each step, the size of each constant or variable that it reads, by its key.

        A step that reads a constant result counts as reading what that is made from.
        """
        keys, sources, found = self._work.resident_keys, dict[int, dict[Hashable, int]](), {}
        for work in self._work.by_step:
            read: dict[Hashable, int] = {}
            for value in self._edges.operands[work].values():
                if value.id in keys and current(value.nbytes) >= _SMALLEST_WEIGHTS_BYTES:
                    read[keys[value.id]] = current(value.nbytes)
                read |= sources.get(value.id, {})
            if work.is_constant:
                sources.update(dict.fromkeys((node.output.id for node in work.nodes), read))
            elif not work.serves:
                found[work] = read
        return found

    @functools.cached_property
    def positions(self) -> dict[StepNodes, int]:
        """The position of each step that runs every time."""
        sizes = {key: size for read in self.weights.values() for key, size in read.items()}
        large = _SHARED_CONSTANT_SHARE * sum(sizes.values())
        order = {work: i for i, work in enumerate(self.weights)}
        positions: dict[StepNodes, int] = {}
        first_read: dict[Hashable, int] = {}
        for work, read in self.weights.items():
            held = [key for key in read if key in self._work.written_keys or read[key] >= large]
            earlier = [first_read[key] for key in held if key in first_read]
            waited_for = [x for x in self._edges.before(work) if x in order]
            if earlier:
                positions[work] = min(earlier)
            elif not sizes or not waited_for or read.keys() - first_read.keys():
                positions[work] = order[work]
            else:
                positions[work] = positions[max(waited_for, key=order.__getitem__)]
            for key in read:
                first_read.setdefault(key, positions[work])
        return positions

    def claims(self, devices: Mapping[StepNodes, Device]) -> Claims:
        """Where a placement keeps each of the stage's weights."""
        uses = reversed(self.weights.items())
        return {key: (devices[work], size) for work, read in uses for key, size in read.items()}

    def cuts(
        self,
        chain: Sequence[Device],
        assign: Assign,
        budget: Callable[[Device], float],
        measure: Callable[[int], int],
        claimed: Claims,
    ) -> Cuts:
        """The cut of each device in `chain` that cannot hold all that is left for it."""
        options = [self._fill(chain, assign, budget, measure, claimed, 1 - _HEADROOM)]

        def devices_needed(cuts: Cuts) -> float:
            used = set(assign(cuts).values())
            return math.inf if None in used else len(used)

        if devices_needed(options[0]) > 1:
            options.append(self._fill(chain, assign, budget, measure, claimed, 1))
        return min(options, key=devices_needed)

    def _fill(
        self,
        chain: Sequence[Device],
        assign: Assign,
        budget: Callable[[Device], float],
        measure: Callable[[int], int],
        claimed: Claims,
        share: float,
    ) -> Cuts:
        """Fill each device in turn, up to `share` of its budget if it cannot take everything."""
        places, cuts = sorted(set(self.positions.values())), dict[Device, float]()
        for device in chain:

            def use(cut: float, device: Device = device) -> int:
                return memory_use(self._work, assign({**cuts, device: cut}), measure)[device]

            if budget(device) == math.inf or use(math.inf) <= budget(device):
                continue
            # If another stage has put some of these weights on the device, keep to its cut.
            kept = [
                self.positions[work] + 1
                for work, read in self.weights.items()
                if any(key in claimed and claimed[key][0] is device for key in read)
            ]
            if kept and use(max(kept)) <= budget(device):
                cuts[device] = max(kept)
            else:
                fitting = bisect.bisect(places, share * budget(device), key=use)
                cuts[device] = places[max(fitting - 1, 0)]
        return cuts
