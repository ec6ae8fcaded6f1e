"""Graph and op seeds, and the hidden state that they start."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray

__all__ = ["get_seed", "set_random_seed"]

_DEFAULT_GRAPH_SEED = 87654321
_SEED_LIMIT = 2**31 - 1
_op_seeds: WeakKeyDictionary[Graph, Iterator[int]] = WeakKeyDictionary()


def set_random_seed(seed: int | None) -> None:
    """Seed the default graph, so that the random ops added later draw alike in every session."""
    get_default_graph()._root.seed = seed


def get_seed(op_seed: int | None) -> tuple[int, int] | tuple[None, None]:
    """Return the two seeds that a random op would get now, from the graph's and `op_seed`."""
    graph = get_default_graph()._root
    graph_seed = graph.seed
    if op_seed is None:
        if graph_seed is None:
            return None, None
        op_seed = next(_op_seeds.setdefault(graph, itertools.count()))
    first = int(_DEFAULT_GRAPH_SEED if graph_seed is None else graph_seed) % _SEED_LIMIT
    second = int(op_seed) % _SEED_LIMIT
    return (first, second) if first or second else (0, _SEED_LIMIT)  # Two zeros mean no seed.


def seed_attributes(op_seed: int | None) -> dict[str, Any]:
    """The attributes of a `RandomOp` made now."""
    first, second = get_seed(op_seed)
    return {"seed": first or 0, "seed2": second or 0}


class RandomOp(Op):
    """An op that draws anew in each run. A subclass writes `draw` in place of `lower`."""

    differentiable = False
    has_state = True
    seed: int = 0
    seed2: int = 0

    def initial_state(self) -> NDArray:
        if self.seed or self.seed2:
            return np.array([self.seed, self.seed2], "<i8").view("<u4").astype(np.uint32)
        return np.random.default_rng().integers(2**32, size=4, dtype=np.uint32)

    def lower(self, *operands: Array) -> Sequence[Array]:
        *visible, state = operands
        drawn = self.draw(state, *visible)
        # Runs count in the last word, which seeds leave zero, so no stream runs into another.
        advanced = state + p.equal(p.iota(4), 3).astype(np.uint32)
        return [drawn, advanced] if isinstance(drawn, Array) else [*drawn, advanced]

    def draw(self, *state_and_operands: Any, **_: Any) -> Array | Sequence[Array]:
        """Called as `draw(state, *operands)`. Use the state for one function of `sampling`."""
        raise NotImplementedError
