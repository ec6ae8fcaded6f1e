"""The errors that tensorspan raises on purpose.

Every one derives from `Error`. Each also matches the class that TensorFlow raises in the same
situation, so a script's `except` clauses keep working. Mistakes found before anything runs derive
from built-in exceptions, such as `ValueError`. Failures during a run derive from `OpError`.
"""

from __future__ import annotations

from typing import Any

__all__ = [
    "DataLossError",
    "Error",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "InvalidStateError",
    "InvalidTypeError",
    "InvalidValueError",
    "LeftOutError",
    "NoGradientError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PlacementError",
    "ResourceExhaustedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "UnknownNameError",
]


class Error(Exception):
    """The base class of every error that tensorspan raises on purpose."""


class InvalidValueError(Error, ValueError):
    """A shape, attribute or argument is wrong. This is found before anything runs."""


class InvalidTypeError(Error, TypeError):
    """A dtype or a Python type is wrong. This is found before anything runs."""


class InvalidStateError(Error, RuntimeError):
    """A call was made at the wrong time, such as a run on a closed session."""


class UnknownNameError(Error, KeyError):
    """The graph has no operation or tensor of the given name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError's own method would put the message in quotes.


class NoGradientError(Error, LookupError):
    """A gradient must flow through an op that does not define one."""


class LeftOutError(Error, AttributeError):
    """A script used a name of TensorFlow's that tensorspan leaves out on purpose."""


class OpError(Error):
    """The base class of failures during a run.

    `message` is the error's text. `op` is the operation at fault, or None if no single one is.
    """

    def __init__(self, *args: Any, op: Any = None) -> None:
        """Take either a message or TensorFlow's three arguments, `(node_def, op, message)`."""
        if len(args) == 3:
            _, op, *_ = args
        self.message = str(args[-1]) if args else ""
        self.op = op
        super().__init__(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling `op` would pickle its whole graph, so only the message goes to another process.
        return type(self), (self.message,)


class InvalidArgumentError(OpError):
    """An op was given values or shapes that it cannot take."""


class PlacementError(InvalidArgumentError):
    """A device query matches nothing, or an op is pinned to a device that refuses it."""


class FailedPreconditionError(OpError):
    """The session's state does not allow the op, as when a variable is not initialised."""


class NotFoundError(OpError):
    """An op type, file or checkpoint entry does not exist."""


class OutOfRangeError(OpError):
    """A read went past the end of its input."""


class UnimplementedError(OpError):
    """The request is valid, but neither tensorspan nor any available device can carry it out."""


class ResourceExhaustedError(OpError):
    """A device ran out of memory, or an input is past a stated limit."""


class DataLossError(OpError):
    """A file is damaged, or is not of the kind expected."""


class UnavailableError(OpError):
    """A backend or device exists but cannot be used."""


class InternalError(OpError):
    """A backend broke its contract."""


class UnknownError(OpError):
    """The user's own code, which the graph called during a run, raised an exception."""


def require(condition: object, message: str) -> None:
    """Raise `InvalidValueError` with `message` unless `condition` is true.

    An op's rules use this to refuse a shape or an attribute. The message need not name the
    operation, because the code that applies the rule adds its name and source line.
    """
    if not condition:
        raise InvalidValueError(message)


def printable(text: str) -> str:
    """Replace each unprintable character of `text`, such as a newline, by its escape sequence.

    Text from a file can then be shown safely: it cannot move a terminal's cursor or forge a line.
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
