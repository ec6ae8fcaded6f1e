"""The steps of a stage as a graph, which placement looks along in both directions."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan._engine.planner.lowering.device_work import StepNodes
from tensorspan.backend.program import Value


class Edges:
    """Which step makes each value and which steps use it. Values are given by their ids."""

    def __init__(self, works: Sequence[StepNodes]) -> None:
        self.producer = {node.output.id: work for work in works for node in work.nodes}
        self.operands: dict[StepNodes, dict[int, Value]] = {}
        """The values that each step takes from outside itself."""
        self.users: dict[int, list[StepNodes]] = {}
        for work in works:
            inputs = (value for node in work.nodes for value in node.inputs)
            self.operands[work] = {x.id: x for x in inputs if self.producer.get(x.id) is not work}
            for key in self.operands[work]:
                self.users.setdefault(key, []).append(work)

    def before(self, work: StepNodes) -> list[StepNodes]:
        """The steps that compute an operand of `work` in each run."""
        varying = (x for x in self.operands[work].values() if not x.is_constant)
        return [self.producer[x.id] for x in varying if x.id in self.producer]

    def after(self, work: StepNodes) -> list[StepNodes]:
        """The steps that use a result of `work`. A part that serves a step stands for that step."""
        users = (user for node in work.nodes for user in self.users.get(node.output.id, ()))
        return [user.serves or user for user in users if user.serves is not work]
