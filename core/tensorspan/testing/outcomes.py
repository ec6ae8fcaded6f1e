"""Turns what a check raises into its result."""

from __future__ import annotations

from collections.abc import Callable

from tensorspan.dtypes import NDArray
from tensorspan.testing.report import Result
from tensorspan.testing.tolerance import difference


class Declined(Exception):
    """The device does not take the ops that the check needs."""


class Broken(Exception):
    """The device did something wrong."""


def outcome(topic: str, name: str, check: Callable[[], None]) -> Result:
    try:
        check()
    except Declined as reason:
        return Result(topic, name, "declined", str(reason))
    except Broken as fault:
        return Result(topic, name, "failed", str(fault))
    except Exception as error:
        return Result(topic, name, "failed", crash(error))
    return Result(topic, name, "passed")


def crash(error: Exception) -> str:
    return f"the device raised {type(error).__name__}: {error}"


def expect(found: object, expected: NDArray, when: str) -> None:
    if fault := difference(found, expected):
        raise Broken(f"{when}: {fault}")
