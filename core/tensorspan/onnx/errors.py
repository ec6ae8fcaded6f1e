"""onnxruntime's classes of errors.

An `InferenceSession` raises errors that belong both to one of these and to one of `ts.errors`, so
that `except` clauses written for either library work.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tensorspan import errors

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class Fail(errors.Error):
    """A load or a run failed, for a reason that has no class of its own."""


class InvalidArgument(errors.Error):
    """A name, a feed or an index is wrong."""


class NoSuchFile(errors.Error):
    """The model's file, or a file of its weights, does not exist."""


class InvalidProtobuf(errors.Error):
    """The file is damaged, or is no ONNX model."""


class InvalidGraph(errors.Error):
    """The model's nodes do not fit together."""


class NotImplemented(errors.Error):
    """The run needs an op or a type that tensorspan lacks."""


class RuntimeException(errors.Error):
    """A device ran out of memory."""


class EPFail(errors.Error):
    """A backend failed."""


_Classes: TypeAlias = Mapping[type[Exception], type[Exception]]

WHILE_LOADING: _Classes = {
    errors.NotFoundError: NoSuchFile,
    errors.DataLossError: InvalidProtobuf,
    errors.InvalidValueError: InvalidGraph,
    errors.InvalidTypeError: InvalidGraph,
}
WHILE_FEEDING: _Classes = {
    errors.InvalidValueError: InvalidArgument,
    errors.InvalidTypeError: InvalidArgument,
}
WHILE_RUNNING: _Classes = {
    errors.InvalidArgumentError: InvalidArgument,
    errors.NotFoundError: NotImplemented,
    errors.UnimplementedError: NotImplemented,
    errors.ResourceExhaustedError: RuntimeException,
    errors.InternalError: EPFail,
}


@contextlib.contextmanager
def translated(classes: _Classes) -> Iterator[None]:
    """Give each of our errors in the block its class in `classes` as well, or else `Fail`."""
    try:
        yield
    except errors.Error as error:
        theirs = next((new for old, new in classes.items() if isinstance(error, old)), Fail)
        both = _error_of_both(theirs, type(error), str(error))
        vars(both).update(vars(error))
        raise both.with_traceback(error.__traceback__) from error.__cause__


def _error_of_both(theirs: type, ours: type, message: str) -> Exception:
    return _class_of_both(theirs, ours)(message)


@functools.cache
def _class_of_both(theirs: type, ours: type) -> type[Exception]:
    def pickled(error: Exception) -> tuple[Any, ...]:
        return _error_of_both, (theirs, ours, str(error))

    return type(theirs.__name__, (theirs, ours), {"__reduce__": pickled, "__module__": __name__})
