"""What a comparison found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tensorspan.dtypes import NDArray
from tensorspan.tools.comparing.culprit import Culprit


@dataclass(frozen=True)
class DeviceResult:
    """How one device did in a comparison.

    `status` is the verdict, and `note` explains it. `error` is the distance from the baseline's
    results. If those differ, `culprit` names the ops at fault.
    """

    device: str
    status: Literal["ok", "mismatch", "failed", "skipped", "unused", "inconclusive"]
    """A device is "unused" if every op fell back to another. It is "inconclusive" if it agrees with
    a baseline that a wrong device would agree with too, such as one that is all NaN."""
    note: str = ""
    compile_seconds: float | None = None
    """How much longer the first run took than a later one."""
    run_seconds: float | None = None
    """The median, from numpy feeds to numpy results."""
    speed_up: float | None = None
    """Over the numpy backend."""
    error: float | None = None
    ops: int = 0
    fallbacks: int = 0
    culprit: Culprit | None = None
    spread_seconds: float | None = None
    """The distance between the quartiles of the runs' times."""


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: the name of the `baseline`, and a `DeviceResult` for each device."""

    baseline: str
    results: list[DeviceResult]
    outputs: dict[str, NDArray] = field(default_factory=dict, repr=False, compare=False)
    """The baseline's results by name, which a later comparison can take as `expect`."""
    random_inputs: dict[str, list[int]] = field(default_factory=dict)
    """The shape of each input that was given random values."""

    @property
    def ok(self) -> bool:
        """Whether some device was shown to agree with the baseline, and none is in doubt."""
        return {result.status for result in self.results} - {"skipped", "unused"} == {"ok"}

    def __str__(self) -> str:
        lines = [
            f"{x.device}: {x.status}{f': {detail}' if (detail := x.culprit or x.note) else ''}"
            for x in self.results
        ]
        return "\n".join([f"baseline: {self.baseline}", *lines])
