"""Python functions as ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes, errors
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import as_array
from tensorspan.dtypes import DType, NDArray, as_dtype

__all__ = ["numpy_function", "py_func"]

_TRANSLATED: list[tuple[type[Exception], type[errors.OpError]]] = [
    (ValueError, errors.InvalidArgumentError),
    (TypeError, errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
    (Exception, errors.UnknownError),
]


class PyFunc(HostOp):
    """It is not registered, since no file can hold its function."""

    signature = "input: *Tin -> *Tout"
    differentiable = False
    calls_user_code = True
    func: Callable[..., Any]
    Tout: tuple[DType, ...]
    token: str = ""  # TensorFlow refuses to import the node without one.

    def run(self, *arrays: NDArray) -> Sequence[NDArray]:
        try:
            returned = self.func(*(array.copy()[()] for array in arrays))
        except errors.OpError:
            raise
        except Exception as error:
            kind = next(kind for python, kind in _TRANSLATED if isinstance(error, python))
            raise kind(f"{type(error).__name__}: {error}") from error
        if not isinstance(returned, list | tuple):
            returned = [] if returned is None else [returned]
        errors.require(
            len(returned) == len(self.Tout),
            f"the function returns {len(returned)} values, but Tout lists {len(self.Tout)}",
        )
        return list(map(_result, returned, self.Tout))


def _result(value: Any, dtype: DType) -> NDArray:
    if dtype is dtypes.string:
        return as_array(value, dtype)
    array = np.array(value, order="C")
    errors.require(
        array.dtype == dtype.numpy,
        f"the function returns {array.dtype} where Tout says {dtype.name}; use astype",
    )
    return array


def py_func(
    func: Callable[..., Any],
    inp: Sequence[Any],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Tensor | list[Tensor] | Operation:
    """Add an operation that calls the Python function `func` with the numpy values of `inp`.

    `Tout` is the dtype of the result, or a list of dtypes. The results' shapes are unknown until a
    run.
    """
    if not callable(func):
        raise errors.InvalidTypeError(f"func must be callable, but is {func!r:.80}")
    is_list = isinstance(Tout, list | tuple)
    types = tuple(map(as_dtype, Tout if is_list else [] if Tout is None else [Tout]))
    operation = PyFunc(func=func, Tout=types).apply(*inp, name=name)
    if not types:
        return operation
    return list(operation.outputs) if is_list else operation.outputs[0]


numpy_function = py_func
