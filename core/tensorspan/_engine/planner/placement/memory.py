"""How much memory a placement takes on each device, and how much a session may take there."""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.device import Device
from tensorspan.backend.program import Value

# After a device has run out of memory, it is given this share of the work that did not fit.
_SHARE_AFTER_FAILURE = 0.7

# For each constant or variable that a stage uses, by its key: its device and its size.
Claims = Mapping[Hashable, tuple[Device, int]]


@dataclass(eq=False)
class Budgets:
    """The bytes that one session may use on each device."""

    limits: Mapping[Device, int] = field(default_factory=dict)
    """What the user allows."""
    learnt: dict[Device, int] = field(default_factory=dict)
    """What is left after a device has run out of memory, since estimates can be wrong."""
    crowded: set[Device] = field(default_factory=set)
    """The devices for which some stage has been too large."""
    claims: weakref.WeakKeyDictionary[object, Claims] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    """The claims of each stage that is in use."""

    def of(self, device: Device) -> float:
        """The budget of a device, which is infinite if nothing limits it."""
        known = (device.memory_bytes, self.limits.get(device), self.learnt.get(device))
        return min((x for x in known if x is not None), default=math.inf)

    def is_tight(self, device: Device) -> bool:
        """Whether a run must see to it that values of other runs leave room on the device."""
        return device in self.limits or device in self.learnt or device in self.crowded

    def claimed(self) -> dict[Hashable, tuple[Device, int]]:
        """The claims of all stages. A value that several of them use counts once."""
        return {key: x for claims in list(self.claims.values()) for key, x in claims.items()}

    def taken_by_others(self, keys: Collection[Hashable]) -> Counter[Device]:
        """The bytes that stages have claimed on each device, apart from the values with `keys`."""
        taken = Counter[Device]()
        for key, (device, nbytes) in self.claimed().items():
            taken[device] += 0 if key in keys else nbytes
        return taken

    def lower(self, device: Device, failed_bytes: int) -> None:
        """Note that a stage that was thought to need `failed_bytes` did not fit on the device."""
        self.learnt[device] = int(min(failed_bytes, self.of(device)) * _SHARE_AFTER_FAILURE)


def memory_use(
    device_work: DeviceWork,
    devices: Mapping[StepNodes, Device | None],
    measure: Callable[[int], int],
) -> Counter[Device]:
    """The most bytes that a stage holds at once on each device. `measure` turns sizes into ints.

    The stage's inputs, constants and results are held until it ends. A value that passes between
    programs is held from the start of the first until the end of the last. Any other value is
    held until its last use. A composite counts whole, since its definition would overstate what a
    fused kernel needs.
    """
    works = sorted(device_work.by_step, key=lambda work: not work.is_constant)
    placed = [(node, devices[work]) for work in works for node in work.nodes]
    made_on = {node.output.id: device for node, device in placed}
    lasting: set[tuple[Value, Device | None]] = set()
    last_use: dict[Value, int] = {}
    # Each time that the work changes device, a new program may begin.
    programs = [[*run] for _, run in itertools.groupby(placed, key=lambda pair: pair[1])]
    program_of = {node.output.id: i for i, run in enumerate(programs) for node, _ in run}
    for position, (node, device) in enumerate(placed):
        for value in node.inputs:
            last_use[value] = position
            if program_of.get(value.id) != program_of[node.output.id]:
                lasting.update([(value, device), (value, made_on.get(value.id))])
        is_kept = node.output.is_constant and not PROGRAM_OPS[node.op].cheap_to_repeat
        if is_kept or node.output.id in device_work.results:
            lasting.add((node.output, device))

    live, use = Counter[Device | None](), Counter[Device]()
    for position, (node, device) in enumerate(placed):
        if device is None:
            continue
        if (node.output, device) not in lasting and not node.output.is_constant:
            live[device] += measure(node.output.nbytes)
        use[device] = max(use[device], live[device])
        for value in set(node.inputs):
            is_temporary = (value, device) not in lasting and not value.is_constant
            if is_temporary and last_use[value] == position:
                live[device] -= measure(value.nbytes)

    levels = _levels(works, devices)
    last_level: dict[int, int] = {}
    for node, _ in placed:
        for value in node.inputs:
            last_level[value.id] = max(last_level.get(value.id, 0), levels[node.output.id])
    passing: dict[Device, Counter[int]] = defaultdict(Counter)
    for value, device in lasting:
        if device is None:
            continue
        if value.is_constant or value.id not in levels or value.id in device_work.results:
            use[device] += measure(value.nbytes)
        else:
            span = range(levels[value.id], last_level[value.id] + 1)
            passing[device].update(dict.fromkeys(span, measure(value.nbytes)))
    use.update({device: max(by_level.values()) for device, by_level in passing.items()})
    return use


def _levels(
    works: Sequence[StepNodes], devices: Mapping[StepNodes, Device | None]
) -> dict[int, int]:
    """Return each result's level, as `partition` defines it. Programs run in the order of those."""
    found: dict[int, tuple[int, Device | None]] = {}
    for work in works:
        operands = (x for node in work.nodes for x in node.inputs if not x.is_constant)
        sources = (found[x.id] for x in operands if x.id in found)
        level = max((at + (device is not devices[work]) for at, device in sources), default=0)
        found.update((node.output.id, (level, devices[work])) for node in work.nodes)
    return {key: level for key, (level, _) in found.items()}
