"""Blocks: the frozen form of a graph that the planner's passes take and return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorspan.dtypes import DType
from tensorspan.graph.op import Op
from tensorspan.graph.operation import Operation


@dataclass(frozen=True, eq=False, slots=True)
class Slot:
    """Where a tensor's value goes. Without a dtype, it only marks that a step is done."""

    name: str = ""
    dtype: DType | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """One use of an op. It runs after the steps whose `done` is among its `after`."""

    op: Op
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    origin: Operation
    """The node that errors and reports name."""
    device: str = ""
    after: tuple[Slot, ...] = ()
    done: Slot = field(default_factory=Slot)
    bodies: tuple[Block, ...] = ()
    """What `Host.call` runs. Each one's inputs are the step's last inputs."""


@dataclass(frozen=True, eq=False)
class Block:
    """Steps in an order in which they can run: all of them run, whether or not they are used.

    Only the back edges of Switch/Merge loops point forward, until `structure` removes them.
    """

    inputs: tuple[Slot, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Slot, ...]
    effects: tuple[Slot, ...] = ()
    """The `done` of the steps that were asked for as operations."""
    captured: int = 0
    """How many of the last inputs stay variables, if they are given variables."""


# A variable's operation, or its shared name. A random op is the key of its own state.
StateKey: TypeAlias = Operation | str


@dataclass(frozen=True)
class Call:
    """A step's bodies. Its last inputs are the variables `reads`, and its last outputs `writes`."""

    bodies: tuple[Routine, ...]
    reads: tuple[StateKey, ...]
    writes: tuple[StateKey, ...]


@dataclass(frozen=True, eq=False)
class Routine:
    """A block without state: from `inputs` and `reads` it computes `outputs` and `writes`."""

    inputs: tuple[Slot, ...]
    reads: Mapping[StateKey, Slot]
    steps: tuple[Step, ...]
    outputs: tuple[Slot, ...]
    writes: Mapping[StateKey, Slot]
    targets: tuple[Slot, ...] = ()
    """What ops asked for as operations compute, though nobody takes it."""
    calls: Mapping[Step, Call] = field(default_factory=dict)
    handles: Mapping[int, StateKey] = field(default_factory=dict)
    """The outputs that are a variable's resource handle."""
