"""How ordinary ops run on strings and complex numbers, which exist only on the host.

The planner wraps such a step's op in one of the two host ops here. Graphs never hold them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Held, Host, HostOp, Op
from tensorspan._engine.ops.array.gathering import GatherNd, GatherV2
from tensorspan._engine.ops.state.handles import ResourceGather, ResourceGatherNd
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import UnimplementedError

_HOST_VALUES = frozenset({dtypes.string, *dtypes.COMPLEX})


class MoveOnHost(HostOp):
    """Runs an op that only rearranges elements, such as a gather, a concat or a select.

    All the elements go into one pool, and the op itself runs on their positions in the pool.
    Position 0 holds the empty string or zero, which is what an op pads with.
    """

    op: Op

    @staticmethod
    def require_possible(op: Op, types: Sequence[DType | None]) -> None:
        """Refuse an op with state, and one whose inputs and outputs include handles or lists."""
        if op.updates or op.has_state or not {dtypes.resource, dtypes.variant}.isdisjoint(types):
            raise UnimplementedError("it can rearrange only numbers")

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        op = self.op
        # These two read a variable, whose value has taken the place of its handle by now.
        if isinstance(op, ResourceGather):
            axis = op.batch_dims + len(operands[1].shape) * (op.batch_dims < 0)
            op, operands = (
                GatherV2(batch_dims=op.batch_dims),
                (*operands, host.hold(np.array(axis))),
            )
        elif isinstance(op, ResourceGatherNd):
            op = GatherNd()
        dtype = next(x.dtype for x in operands if dtypes.is_host_only(x.dtype))
        parts = [np.array([b"" if dtype.hasobject else 0], dtype)]
        inputs, count = list(operands), 1
        for i, operand in enumerate(operands):
            if operand.dtype == dtype:
                parts.append(host.read(operand).ravel())
                positions = np.arange(count, count := count + parts[-1].size, dtype=np.int64)
                inputs[i] = host.hold(positions.reshape(operand.shape))
        pool = np.concatenate(parts)
        if op.type_name == "ConjugateTranspose" and not dtype.hasobject:
            pool = pool.conj()
        types = op.output_dtypes([dtypes.as_dtype(x.dtype) for x in operands])
        return [
            host.hold(pool[host.read(y).ravel()].reshape(y.shape)) if kind in _HOST_VALUES else y
            for y, kind in zip(host.apply(op, *inputs), types, strict=True)
        ]


def _compared(compare: np.ufunc) -> Callable[..., Any]:
    def run(op: Any, x: NDArray, y: NDArray) -> Any:
        clash = op.clash(Spec(x.dtype, x.shape), Spec(y.dtype, y.shape))
        return compare is np.not_equal if clash else compare(x, y)

    return run


def _cast(op: Any, x: NDArray) -> NDArray:
    return x if op.DstT.is_complex else x.real


# What each op that computes with such values does, from the op and its operands.
_COMPUTED: dict[str, Callable[..., Any]] = {
    "Add": lambda _, x, y: x + y,
    "AddV2": lambda _, x, y: x + y,
    "Sub": lambda _, x, y: x - y,
    "Mul": lambda _, x, y: x * y,
    "Div": lambda _, x, y: x / y,
    "RealDiv": lambda _, x, y: x / y,
    "Neg": lambda _, x: -x,
    "Square": lambda _, x: x * x,
    "Exp": lambda _, x: np.exp(x),
    "Cast": _cast,
    "Equal": _compared(np.equal),
    "NotEqual": _compared(np.not_equal),
}


def is_computed_on_host(op: Op, types: Sequence[DType | None]) -> bool:
    """Return whether `op`, with inputs and outputs of these dtypes, needs `ComputeOnHost`."""
    return type(op).__name__ in _COMPUTED and not _HOST_VALUES.isdisjoint(types)


class ComputeOnHost(HostOp):
    """Runs arithmetic, a comparison or a cast with numpy."""

    op: Op

    def infer(self, *operands: Spec) -> Shape | list[Shape]:
        return self.op.infer(*operands)

    def run(self, *arrays: NDArray) -> NDArray:
        (dtype,) = self.op.output_dtypes([dtypes.as_dtype(x.dtype) for x in arrays])
        with np.errstate(all="ignore"):
            return np.asarray(_COMPUTED[self.op.type_name](self.op, *arrays), dtype.numpy)
