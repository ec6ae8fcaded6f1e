"""Ops that stand for nodes that cannot run, so that the rest of a model can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp
from tensorspan._engine.formats.schema import NodeDef
from tensorspan._engine.graph.op import Op
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidValueError, NotFoundError


class MissingOp(UnknownOp):
    """A node that needs something that tensorspan lacks.

    `all_missing` is shared by the model's nodes, so that one error can name all that is lacking.
    """

    def __init__(
        self, op_type: str, missing: str, outputs: Sequence[DType], all_missing: set[str]
    ) -> None:
        by_suffix = {f":{i}" if i else "": dtype for i, dtype in enumerate(outputs)}
        super().__init__(NodeDef(op=op_type), missing, by_suffix, {})
        self.all_missing = all_missing
        all_missing.add(missing)

    def lower(self, *_: Any) -> NoReturn:
        others = ", ".join(sorted(self.all_missing - {self.missing}))
        also = f". The model also uses these, which it lacks too: {others}" if others else ""
        raise NotFoundError(f"tensorspan has no op {self.missing}{also}")


class InvalidNode(Op):
    """A node that does not fit its inputs, which is no fault unless a run reaches it."""

    signature = "inputs: *Tin -> *Tout"
    problem: str
    Tout: tuple[DType, ...]

    def lower(self, *_: Any) -> NoReturn:
        raise InvalidValueError(self.problem)
