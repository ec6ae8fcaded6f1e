"""What all kinds of checkpoint offer to whoever reads them."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from tensorspan._engine.formats import limits, tensors
from tensorspan._engine.formats.schema import Proto
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import DataLossError, InvalidValueError, NotFoundError


class Stored(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]

    @classmethod
    def of(cls, dtype: int, shape: Proto) -> Stored:
        stored = cls(tensors.read_dtype(dtype), tensors.read_full_shape(shape))
        limits.check_shape(stored.shape, stored.dtype.size, limits.TENSOR_BYTES)
        return stored


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Whatever cannot be right in a checkpoint is damage."""
    try:
        yield
    except (DataLossError, InvalidValueError, UnicodeDecodeError) as error:
        raise DataLossError(f"cannot read {what}: {error}") from None


class CheckpointReader(ABC):
    """The tensors of one checkpoint, by name."""

    def __init__(self, prefix: str, stored: dict[str, Stored]) -> None:
        self.prefix = prefix
        self._stored = stored

    def has_tensor(self, name: str) -> bool:
        return name in self._stored

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(stored.shape) for name, stored in self._stored.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: stored.dtype for name, stored in self._stored.items()}

    def describe(self, name: str) -> Stored:
        if name not in self._stored:
            raise NotFoundError(
                f"the checkpoint {self.prefix} has no '{name}'; "
                "ts.train.list_variables shows what it has"
            )
        return self._stored[name]

    def get_tensor(self, name: str) -> NDArray:
        """A new array, whose checksum has been verified."""
        self.describe(name)
        with reading(f"'{name}' from {self.prefix}"):
            return self._read(name)

    @abstractmethod
    def _read(self, name: str) -> NDArray: ...
