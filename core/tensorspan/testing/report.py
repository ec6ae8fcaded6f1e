"""What the conformance suite found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["passed", "failed", "declined"]

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Result:
    """One check. A device that declines the ops in a check neither passes nor fails it."""

    topic: str
    check: str
    status: Status
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.check}: {self.detail or self.status}"


@dataclass(frozen=True)
class Report:
    device: str
    results: tuple[Result, ...]

    @property
    def passed(self) -> list[Result]:
        return self._with("passed")

    @property
    def failed(self) -> list[Result]:
        return self._with("failed")

    @property
    def declined(self) -> list[Result]:
        return self._with("declined")

    @property
    def ok(self) -> bool:
        """Whether something passed and nothing failed."""
        return bool(self.passed) and not self.failed

    def _with(self, status: Status) -> list[Result]:
        return [result for result in self.results if result.status == status]

    def summary(self) -> str:
        return (
            f"{self.device}: {len(self.passed)} passed, {len(self.failed)} failed, "
            f"{len(self.declined)} declined"
        )

    def __str__(self) -> str:
        lines = [self.summary(), *map(str, self.failed[:_FAILURES_SHOWN])]
        if len(self.failed) > _FAILURES_SHOWN:
            lines.append(f"... and {len(self.failed) - _FAILURES_SHOWN} more failures")
        return "\n".join(lines)
