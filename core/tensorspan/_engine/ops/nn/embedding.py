"""Looking up rows in a table, which may be split into shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import require

__all__ = ["embedding_lookup"]


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """Return the rows `ids` of the table `params`, each scaled down to `max_norm` if that is given.

    A list of tensors is one table in shards. With the strategy "mod", row i is in shard `i %
    len(params)`. With "div", each shard holds consecutive rows.
    """
    shards = params if isinstance(params, list | tuple) else [params]
    require(params is not None and shards, "params must hold at least one tensor")
    with name_scope(name, "embedding_lookup", [*shards, ids]) as scope:
        ids = convert_to_tensor(ids, name="ids")
        if len(shards) == 1:
            rows = array.gather(shards[0], ids, name=scope)
        else:
            rows = _from_shards(shards, ids, partition_strategy)
        if max_norm is not None:
            axes = array.range(array.rank(ids), array.rank(rows))
            rows = math.clip_by_norm(rows, max_norm, axes)
        return identity(rows)


def _from_shards(shards: Sequence[Any], ids: Tensor, strategy: str) -> Tensor:
    require(strategy in ("mod", "div"), f"partition_strategy is 'mod' or 'div', not {strategy!r}")
    flat, count = array.reshape(ids, [-1]), len(shards)
    if strategy == "mod":
        shard, row = flat % count, flat // count
    else:
        total = math.add_n([array.shape(x, out_type=ids.dtype)[0] for x in shards])
        size, longer = total // count, total % count  # The first `longer` shards have a row more.
        shard = math.maximum(flat // (size + 1), (flat - longer) // size)
        row = flat - shard * size - math.minimum(shard, longer)
    shard = math.cast(shard, dtypes.int32)
    places = array.dynamic_partition(array.range(array.size(flat)), shard, count)
    wanted = array.dynamic_partition(row, shard, count)
    found = array.dynamic_stitch(places, list(map(array.gather, shards, wanted)))
    return array.reshape(found, array.concat([array.shape(ids), array.shape(shards[0])[1:]], 0))
