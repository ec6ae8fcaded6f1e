"""The host steps that stand in for `AddN` and `ZerosLike` where those are given lists."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorspan._engine.graph.op import Held, Host, Op, PureHostOp
from tensorspan._engine.ops.array.creation import ZerosLike
from tensorspan._engine.ops.lists import values
from tensorspan._engine.ops.math.arithmetic import AddN


class _AddLists(PureHostOp):
    signature = "inputs: N * variant -> variant"

    def drive(self, host: Host, *terms: Held) -> Sequence[Held]:
        return [functools.reduce(functools.partial(values.total, host), terms)]


class _ZerosLikeList(PureHostOp):
    signature = "x: variant -> variant"

    def drive(self, host: Host, items: Held) -> Sequence[Held]:
        return [values.zeros_like(host, items)]


FOR_LISTS: dict[type[Op], Op] = {AddN: _AddLists(), ZerosLike: _ZerosLikeList()}
