"""Lookup tables, which only imported graphs have.

A session keeps a table as it keeps a variable, whose value is one `Table` on the host. A write
makes a new `Table`, so writes are ordered like those of variables, and a failed run changes none.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tensorspan._engine.graph.op import HostOp, Op
from tensorspan._engine.graph.registry import register
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import FailedPreconditionError, require


@dataclass(frozen=True, eq=False)
class Table:
    """The contents of a table. `rows` maps each key to its row of `values`."""

    key_dtype: DType
    values: NDArray
    is_mutable: bool
    is_ready: bool
    """False for a fixed table that has not been filled yet."""
    rows: Mapping[Any, int] = field(default_factory=dict)

    @staticmethod
    def behind(handle: NDArray) -> Table:
        """Return the table that a run gives an op for its handle."""
        table = handle.item() if handle.size == 1 else None
        require(isinstance(table, Table), "its handle is not that of a lookup table")
        assert isinstance(table, Table)
        return table

    def boxed(self) -> NDArray:
        """Return the table as a value of a run."""
        return np.array(self, object)

    def listed(self, keys: NDArray, values: NDArray | None = None) -> list[Any]:
        """Return `keys` as a flat list, after checking their dtype and that of `values`."""
        require(keys.dtype == self.key_dtype.numpy, f"the table's keys are {self.key_dtype.name}")
        require(values is None or values.dtype == self.values.dtype, "the values' dtype is wrong")
        return list(keys.ravel().tolist())

    def with_entries(self, keys: NDArray, values: NDArray) -> Table:
        """Return the table with these entries added. The last of equal keys wins."""
        added, each = self.listed(keys, values), self.values.shape[1:]
        shapes.merge(values.shape, keys.shape + each)
        rows = {**self.rows, **{key: i for i, key in enumerate(added, len(self.values))}}
        return self._keeping(rows, np.concatenate([self.values, values.reshape(len(added), *each)]))

    def without(self, keys: NDArray) -> Table:
        """Return the table with no entries for `keys`."""
        gone = set(self.listed(keys))
        return self._keeping({k: i for k, i in self.rows.items() if k not in gone}, self.values)

    def _keeping(self, rows: Mapping[Any, int], values: NDArray) -> Table:
        renumbered = {key: i for i, key in enumerate(rows)}
        return replace(self, rows=renumbered, values=values[list(rows.values())], is_ready=True)

    def filled(self, keys: NDArray, values: NDArray) -> Table:
        """Return the table with only these entries. A fixed table can be filled only once."""
        if self.is_ready and not self.is_mutable and keys.size == len(self.rows):
            return self
        new = replace(self, rows={}, values=self.values[:0]).with_entries(keys, values)
        if self.is_mutable:
            return new
        if len(new.rows) < keys.size and (new.find(keys, values) != values).any():
            raise FailedPreconditionError("the table is given two different values for one key")
        if self.is_ready and len(self.rows) != len(new.rows):
            raise FailedPreconditionError("the table was already filled with other entries")
        return self if self.is_ready else new

    def find(self, keys: NDArray, default: NDArray) -> NDArray:
        """Return the value of each key. `default` is one value, or one for each key."""
        if not self.is_ready:
            raise FailedPreconditionError(
                "the lookup table is not filled; run its initializer, or ts.tables_initializer()"
            )
        rows = np.array([self.rows.get(key, -1) for key in self.listed(keys, default)], np.int64)
        rows, each = rows.reshape(keys.shape), self.values.shape[1:]
        require(default.shape in (each, keys.shape + each), "the default has the wrong shape")
        found = np.broadcast_to(default, keys.shape + each).copy()
        found[rows >= 0] = self.values[rows[rows >= 0]]
        return found


class TableKey(str):
    """The name under which a session keeps a table. `empty` is what the table starts as."""

    empty: Table


class TableHandle(Op):
    """An op whose output stands for a table. Nodes with one shared name are one table."""

    signature = "-> table_handle: resource"
    differentiable = False
    is_mutable: ClassVar[bool] = True
    key_dtype: DType
    value_dtype: DType
    container: str = ""
    shared_name: str = ""
    use_node_name_sharing: bool = False

    def infer(self) -> Shape:
        return ()

    @functools.cached_property
    def key(self) -> TableKey:
        """The table's name in a session."""
        each = self.attrs.get("value_shape", ())
        require(each is not None and None not in each, "value_shape must be fully known")
        key = TableKey(f"table:{self.shared_name or id(self)}")
        values = np.empty((0, *each), self.value_dtype.numpy)
        key.empty = Table(self.key_dtype, values, self.is_mutable, is_ready=self.is_mutable)
        return key


@register
class HashTableV2(TableHandle):
    is_mutable = False


@register
class MutableHashTableV2(TableHandle):
    pass


@register
class MutableHashTableOfTensorsV2(TableHandle):
    value_shape: Shape = ()


class TableWrite(HostOp):
    """An op whose `run` returns the table's new contents."""

    signature = "table_handle: resource, keys: Tin, values: Tout ->"
    updates = 1
    differentiable = False


@register
class LookupTableImportV2(TableWrite):
    def run(self, handle: NDArray, keys: NDArray, values: NDArray) -> NDArray:
        return Table.behind(handle).filled(keys, values).boxed()


@register
class InitializeTableV2(LookupTableImportV2):
    signature = "table_handle: resource, keys: Tkey, values: Tval ->"


def _mutable(handle: NDArray) -> Table:
    table = Table.behind(handle)
    require(table.is_mutable, "a fixed lookup table cannot be changed")
    return table


@register
class LookupTableInsertV2(TableWrite):
    def run(self, handle: NDArray, keys: NDArray, values: NDArray) -> NDArray:
        return _mutable(handle).with_entries(keys, values).boxed()


@register
class LookupTableRemoveV2(TableWrite):
    signature = "table_handle: resource, keys: Tin ->"

    def run(self, handle: NDArray, keys: NDArray) -> NDArray:
        return _mutable(handle).without(keys).boxed()


@register
class LookupTableFindV2(HostOp):
    signature = "table_handle: resource, keys: Tin, default_value: Tout -> values: Tout"
    differentiable = False

    def infer(self, handle: Spec, keys: Spec, default: Spec) -> Shape:
        return keys.shape if default.shape == () else None

    def run(self, handle: NDArray, keys: NDArray, default: NDArray) -> NDArray:
        return Table.behind(handle).find(keys, default)


@register
class LookupTableSizeV2(HostOp):
    signature = "table_handle: resource -> size: int64"
    differentiable = False

    def infer(self, handle: Spec) -> Shape:
        return ()

    def run(self, handle: NDArray) -> NDArray:
        return np.array(len(Table.behind(handle).rows), np.int64)


@register
class LookupTableExportV2(HostOp):
    signature = "table_handle: resource -> keys: Tkeys, values: Tvalues"
    differentiable = False
    Tkeys: DType
    Tvalues: DType

    def infer(self, handle: Spec) -> list[Shape]:
        return [(None,), None]

    def run(self, handle: NDArray) -> list[NDArray]:
        table = Table.behind(handle)
        table.listed(np.empty(0, self.Tkeys.numpy), np.empty(0, self.Tvalues.numpy))
        return [np.array(list(table.rows), self.Tkeys.numpy), table.values]
