"""The pass that gives each step its final pin. A step takes the first of these that it has:

1. The pin that a session's `pins` give its operation, or the operation that it is colocated with.
2. The pin that those give the call, branch or loop that it is inside.
3. The pin that its operation has in the graph.
4. The pin of the call, branch or loop that it is inside.
"""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Mapping
from dataclasses import replace

from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.planner.ir import Block, Step
from tensorspan.backend.device import Device
from tensorspan.errors import InvalidTypeError, InvalidValueError


class Pins:
    """A session's pins: device queries, by shell-style patterns over the names of operations."""

    def __init__(self, pins: Mapping[str, str | Device]) -> None:
        if not isinstance(pins, Mapping):
            raise InvalidTypeError(f"pins must map patterns to devices, but is {pins!r:.60}")
        for pattern, device in pins.items():
            if not (isinstance(pattern, str) and isinstance(device, str | Device) and device):
                raise InvalidTypeError(
                    f"pins maps {pattern!r} to {device!r}, but must map a pattern to a device, "
                    "such as 'encoder/*' to 'gpu:0'"
                )
        self.queries = {
            pattern: device if isinstance(device, str) else device.name
            for pattern, device in sorted(pins.items(), key=lambda pin: -len(pin[0]))
        }
        """The query for each pattern. The longest pattern comes first, because it wins."""
        self._matchers = {pattern: _compiled(pattern) for pattern in self.queries}
        self._unchecked = [*self.queries]

    def of(self, operation: Operation) -> str:
        """Return the query that `operation` is pinned to by these patterns, or "" if none."""
        for candidate in operation.colocated_with or operation, operation:
            for pattern, matcher in self._matchers.items():
                if matcher.match(candidate.name):
                    return self.queries[pattern]
        return ""

    def require_matches(self, graph: Graph) -> None:
        """Refuse a pattern that could have no effect on `graph`."""
        operations = _all_operations(graph) if self._unchecked else []
        for pattern in self._unchecked:
            matched = [x for x in operations if self._matchers[pattern].match(x.name)]
            if not matched:
                names = [x.name for x in operations]
                near = difflib.get_close_matches(pattern, names[:5000], cutoff=0)
                raise InvalidValueError(
                    f"the pin '{pattern}' matches no op. The graph has names such as {near}"
                )
            if all(isinstance(x.definition, HostOp) and not x.definition._bodies for x in matched):
                raise InvalidValueError(
                    f"the pin '{pattern}' matches only ops that run on the host and on no device, "
                    f"such as {matched[0].label}"
                )
        self._unchecked = []


def _compiled(pattern: str) -> re.Pattern[str]:
    """Return an expression for the names that match `pattern`, or lie in a scope that does.

    Names from ONNX files often begin with a slash, which a pattern may leave out. They may also
    hold brackets, so brackets match themselves as well as a set of characters.
    """
    spellings = (pattern, pattern.replace("[", "[[]"))
    globs = [glob for text in spellings for glob in (text, f"{text.removesuffix('/')}/*")]
    return re.compile(f"/?(?:{'|'.join(map(fnmatch.translate, globs))})")


def _all_operations(graph: Graph) -> list[Operation]:
    """Return the operations of `graph`, and of all the functions that they run."""
    operations, seen = graph.get_operations(), {graph}
    for operation in operations:
        for body in operation.definition._bodies:
            if body not in seen:
                seen.add(body)
                operations += body.get_operations()
    return operations


def pin(block: Block, pins: Pins | None, outer_by_pattern: str = "", outer: str = "") -> Block:
    """Give the steps of `block` and of its bodies their pins.

    For a body, the last two arguments are the pins of the step that runs it: the one that the
    patterns gave it, and its final one.
    """

    def pinned(step: Step) -> Step:
        by_pattern = (pins.of(step.origin) if pins else "") or outer_by_pattern
        device = by_pattern or step.device or outer
        if device == step.device and not step.bodies:
            return step
        bodies = tuple(pin(body, pins, by_pattern, device) for body in step.bodies)
        return replace(step, device=device, bodies=bodies)

    return replace(block, steps=tuple(map(pinned, block.steps)))
