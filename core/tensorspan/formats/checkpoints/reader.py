"""What both kinds of checkpoint offer to whoever reads them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import DataLossError, InvalidValueError, NotFoundError


class Stored(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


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
        try:
            return self._read(name)
        except (DataLossError, InvalidValueError) as error:
            raise DataLossError(f"cannot read '{name}' from {self.prefix}: {error}") from None

    @abstractmethod
    def _read(self, name: str) -> NDArray: ...
