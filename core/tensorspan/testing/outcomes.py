"""Runs one check, and turns the exception that it may raise into a `Result`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from tensorspan.dtypes import NDArray
from tensorspan.errors import UnimplementedError
from tensorspan.testing.report import Result
from tensorspan.testing.tolerance import difference


class Declined(Exception):
    """Raised by a check when the device refuses the ops or the program that the check needs."""


class Broken(Exception):
    """Raised by a check when the device has done something wrong."""


def outcome(topic: str, name: str, check: Callable[[], None]) -> Result:
    """Run `check` and return its result. Any exception but `Declined` counts as a failure."""
    try:
        check()
    except Declined as reason:
        return Result(topic, name, "declined", str(reason))
    except Broken as fault:
        return Result(topic, name, "failed", str(fault))
    except Exception as error:
        return Result(topic, name, "failed", crash(error))
    return Result(topic, name, "passed")


@contextlib.contextmanager
def may_decline() -> Iterator[None]:
    """Surround `compile` or a first call, where `UnimplementedError` declines the program."""
    try:
        yield
    except UnimplementedError as reason:
        raise Declined(str(reason) or "it declined the program") from None


def crash(error: Exception) -> str:
    """Describe an unexpected exception from the device."""
    return f"the device raised {type(error).__name__}: {error}"


def expect(found: object, expected: NDArray, when: str) -> None:
    """Raise `Broken` unless `found` is exactly `expected`. `when` begins the message."""
    if fault := difference(found, expected):
        raise Broken(f"{when}: {fault}")
