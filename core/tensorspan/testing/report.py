"""The results of the conformance suite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["passed", "failed", "declined"]

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Result:
    """The outcome of one check.

    A check is declined, and neither passed nor failed, if the device refuses the ops that it needs.
    `detail` describes the failure, or gives the reason for the refusal.
    """

    topic: str
    check: str
    status: Status
    detail: str = ""
    dtype: str = ""
    """For a check of one op, the name of the dtype of its data."""

    def __str__(self) -> str:
        return f"{self.check}: {self.detail or self.status}"


@dataclass(frozen=True)
class Report:
    """The results of all the checks on one device. It prints as counts and the first failures."""

    device: str
    results: tuple[Result, ...]
    unexercised: tuple[str, ...] = ()
    """The device's claims that no check ran, such as "maximum in float16".

    That happens if the device declines every program that holds the op, or if `sample` left it out.
    """

    @property
    def passed(self) -> list[Result]:
        """The checks that the device passed."""
        return self._with("passed")

    @property
    def failed(self) -> list[Result]:
        """The checks that the device failed."""
        return self._with("failed")

    @property
    def declined(self) -> list[Result]:
        """The checks whose ops the device refused."""
        return self._with("declined")

    @property
    def ok(self) -> bool:
        """Whether at least one check passed and none failed."""
        return bool(self.passed) and not self.failed

    def _with(self, status: Status) -> list[Result]:
        return [result for result in self.results if result.status == status]

    def summary(self) -> str:
        """Return one line with the device's name and the three counts."""
        return (
            f"{self.device}: {len(self.passed)} passed, {len(self.failed)} failed, "
            f"{len(self.declined)} declined"
        )

    def __str__(self) -> str:
        lines = [self.summary(), *map(str, self.failed[:_FAILURES_SHOWN])]
        if len(self.failed) > _FAILURES_SHOWN:
            lines.append(f"... and {len(self.failed) - _FAILURES_SHOWN} more failures")
        if self.unexercised:
            lines.append(f"claimed, but never exercised: {', '.join(self.unexercised)}")
        return "\n".join(lines)
