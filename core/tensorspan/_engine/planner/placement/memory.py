"""How much memory a placement takes on each device, and how much a session may take there."""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field

from tensorspan._engine.graph.gc_pause import gc_paused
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


@gc_paused()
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
    made: dict[int, _Life] = {}
    lasting: dict[tuple[int, Device | None], Value] = {}
    # Each time that the work changes device, a new program may begin.
    for program, (device, run) in enumerate(itertools.groupby(works, devices.__getitem__)):
        for work in run:
            level = _level(work, device, made)
            for node in work.nodes:
                for value in node.inputs:
                    if life := made.get(value.id):
                        life.last_use, life.last_level = len(made), max(life.last_level, level)
                    if not life or life.program != program:
                        lasting[value.id, device] = value
                        lasting[value.id, life.device if life else None] = value
                value = node.output
                made[value.id] = _Life(value, device, program, level)
                is_kept = value.is_constant and not PROGRAM_OPS[node.op].cheap_to_repeat
                if is_kept or value.id in device_work.results:
                    lasting[value.id, device] = value

    use = _most_temporaries(made, lasting, measure)
    passing: dict[Device, Counter[int]] = defaultdict(Counter)
    for (key, device), value in lasting.items():
        if device is None:
            continue
        if value.is_constant or key not in made or key in device_work.results:
            use[device] += measure(value.nbytes)
        else:
            span = range(made[key].level, made[key].last_level + 1)
            passing[device].update(dict.fromkeys(span, measure(value.nbytes)))
    use.update({device: max(by_level.values()) for device, by_level in passing.items()})
    return use


@dataclass(slots=True)
class _Life:
    """Where a node's result is made, and the position and the level of its last reader."""

    value: Value
    device: Device | None
    program: int
    level: int
    last_use: int = -1
    last_level: int = 0


def _level(work: StepNodes, device: Device | None, made: Mapping[int, _Life]) -> int:
    """Return the level of `work`, as `partition` defines it. Programs run in the order of those."""
    level = 0
    for node in work.nodes:
        for value in node.inputs:
            if not value.is_constant and (life := made.get(value.id)):
                level = max(level, life.level + (life.device is not device))
    return level


def _most_temporaries(
    made: Mapping[int, _Life],
    lasting: Collection[tuple[int, Device | None]],
    measure: Callable[[int], int],
) -> Counter[Device]:
    """The most bytes on each device of values that live only inside one program."""
    live: dict[Device, int] = defaultdict(int)
    most: dict[Device, int] = defaultdict(int)
    freed: dict[int, int] = defaultdict(int)
    for position, (key, life) in enumerate(made.items()):
        if (device := life.device) is None:
            continue
        if (key, device) not in lasting and not life.value.is_constant:
            nbytes = measure(life.value.nbytes)
            live[device] += nbytes
            freed[life.last_use] += nbytes
        most[device] = max(most[device], live[device])
        live[device] -= freed.pop(position, 0)
    return Counter(most)
