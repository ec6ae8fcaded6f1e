"""The errors that tensorspan raises on purpose.

Each derives from `Error`, and also from the class that TensorFlow raises in the same place.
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
    """The base of every error raised on purpose."""


class InvalidValueError(Error, ValueError):
    """A shape, attribute or argument that cannot be right, found before anything runs."""


class InvalidTypeError(Error, TypeError):
    """A dtype or Python type that cannot be right, found before anything runs."""


class InvalidStateError(Error, RuntimeError):
    """A call at the wrong time, such as a run on a closed session."""


class UnknownNameError(Error, KeyError):
    """A name that the graph does not hold."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the sentence in quotes.


class NoGradientError(Error, LookupError):
    """An op that must be differentiated has no gradient."""


class LeftOutError(Error, AttributeError):
    """A name of TensorFlow's that tensorspan leaves out on purpose."""


class OpError(Error):
    """A failure during a run. `op` is the operation at fault, where there is one."""

    def __init__(self, *args: Any, op: Any = None) -> None:
        """Takes a message, or TensorFlow's `(node_def, op, message)`."""
        if len(args) == 3:
            _, op, *_ = args
        self.message = str(args[-1]) if args else ""
        self.op = op
        super().__init__(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,)  # The graph behind `op` stays in this process.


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
    """The request is valid, but nothing here can carry it out."""


class ResourceExhaustedError(OpError):
    """A device ran out of memory, or an input is past a stated limit."""


class DataLossError(OpError):
    """A file is damaged, or is not of the kind expected."""


class UnavailableError(OpError):
    """A backend or device exists but cannot be used."""


class InternalError(OpError):
    """A backend broke its contract."""


class UnknownError(OpError):
    """User code that the graph called raised an exception."""


def require(condition: object, message: str) -> None:
    """Refuse a shape or attribute. Whoever applies the op adds the node's name and source line."""
    if not condition:
        raise InvalidValueError(message)


def printable(text: str) -> str:
    """`text` with each control character, such as an escape or a line end, spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
