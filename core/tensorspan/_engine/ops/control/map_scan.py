"""Loops over the rows of tensors: `map_fn`, `scan`, `foldl` and `foldr`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.control import nests
from tensorspan._engine.ops.control.loops import while_loop
from tensorspan._engine.ops.lists import TensorArray
from tensorspan._engine.ops.lists.element_shapes import encoded
from tensorspan._engine.ops.lists.tensor_ops import TensorListFromTensor
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.errors import InvalidTypeError, require


class _Rows:
    """The rows of nested tensors that are equally long, and a loop over them."""

    def __init__(self, elems: Any) -> None:
        self.tensors = nests.map_leaves(lambda x: convert_to_tensor(x, name="elem"), elems)
        flat: list[Tensor] = nests.flatten(self.tensors)
        require(flat, "elems must hold at least one tensor")
        require(all(x.spec.shape != () for x in flat), "elems must have rows, but holds a scalar")
        lengths = shapes.merge(*(x.spec.shape and x.spec.shape[:1] for x in flat))
        known = lengths[0] if lengths else None
        self.count = array.shape(flat[0])[0] if known is None else known
        self._arrays = nests.map_leaves(_as_array, self.tensors)

    def at(self, index: Any) -> Any:
        return nests.map_leaves(lambda rows: rows.read(index), self._arrays)

    def loop(
        self,
        step: Callable[[Tensor, Any], Any],
        state: Any,
        back_prop: bool,
        reverse: bool = False,
        skipped: int = 0,
    ) -> Any:
        """The last of the states that `step(index, state)` gives, row after row."""
        last = self.count - 1
        return while_loop(
            lambda i, _: i < self.count,
            lambda i, now: (i + 1, step(last - i if reverse else i, now)),
            (skipped, state),
            back_prop=back_prop,
        )[1]


def _as_array(tensor: Tensor) -> TensorArray:
    shape = tensor.spec.shape and tensor.spec.shape[1:]
    flow = TensorListFromTensor()(tensor, encoded(shape))
    return TensorArray(tensor.dtype, flow=flow, element_shape=shape)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Apply `fn` to each row of `elems`, and stack the results.

    Give `dtype` if the results differ from `elems` in dtype or in structure.
    """
    _require_callable(fn)
    with name_scope(name, "map", nests.flatten(elems)):
        rows = _Rows(elems)
        dtype = dtype if fn_output_signature is None else fn_output_signature
        if dtype is None:
            dtype = nests.map_leaves(lambda x: x.dtype, rows.tensors)

        def step(index: Tensor, arrays: list[TensorArray]) -> list[TensorArray]:
            result = fn(rows.at(index))
            nests.require_alike(result, dtype, "the results of fn and their dtypes")
            return _written(arrays, index, result)

        empty = [TensorArray(x, rows.count, infer_shape=infer_shape) for x in nests.flatten(dtype)]
        return nests.pack_like(dtype, [x.stack() for x in rows.loop(step, empty, back_prop)])


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Compute `total = fn(total, row)` for each row of `elems`, and stack all the totals.

    The total starts as `initializer`, or else as the first row. `reverse` goes from the last row.
    """
    _require_callable(fn)
    with name_scope(name, "scan", nests.flatten(elems)):
        rows = _Rows(elems)
        first, skipped = _start(rows, initializer, reverse)
        arrays = [
            TensorArray(x.dtype, rows.count, element_shape=x.shape if infer_shape else None)
            for x in nests.flatten(first)
        ]
        if skipped:
            arrays = _written(arrays, rows.count - 1 if reverse else 0, first)

        def step(index: Tensor, state: Any) -> Any:
            total = fn(state[0], rows.at(index))
            nests.require_alike(total, first, "the results of fn and the initializer")
            return nests.pack_like(first, nests.flatten(total)), _written(state[1], index, total)

        _, arrays = rows.loop(step, (first, arrays), back_prop, reverse, skipped)
        return nests.pack_like(first, [x.stack() for x in arrays])


def _fold(default_name: str, reverse: bool) -> Callable[..., Any]:
    def fold(
        fn: Callable[[Any, Any], Any],
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: str | None = None,
    ) -> Any:
        _require_callable(fn)
        with name_scope(name, default_name, nests.flatten(elems)):
            rows = _Rows(elems)
            first, skipped = _start(rows, initializer, reverse)
            return rows.loop(
                lambda index, total: fn(total, rows.at(index)), first, back_prop, reverse, skipped
            )

    start = "last" if reverse else "first"
    fold.__doc__ = (
        f"Compute `total = fn(total, row)` over `elems` from its {start} row; return the total.\n\n"
        f"The total starts as `initializer`, or else as the {start} row."
    )
    return fold


foldl = _fold("foldl", reverse=False)
foldr = _fold("foldr", reverse=True)


def _start(rows: _Rows, initializer: Any, reverse: bool) -> tuple[Any, int]:
    """The first total, and how many rows went into it."""
    if initializer is None:
        return rows.at(rows.count - 1 if reverse else 0), 1
    return nests.map_leaves(convert_to_tensor, initializer), 0


def _written(arrays: Sequence[TensorArray], index: Any, values: Any) -> list[TensorArray]:
    return [x.write(index, value) for x, value in zip(arrays, nests.flatten(values), strict=True)]


def _require_callable(fn: Any) -> None:
    if not callable(fn):
        raise InvalidTypeError(f"fn must be callable, but is {fn!r:.80}")
