"""Refusing a feed that would come too late, since the tensor's value is built into the graph.

`shape(x)` is a constant where the shape is known. If a constant decided that shape, feeding it
another value would leave the answer stale. TensorFlow refuses such a feed too.
"""

from __future__ import annotations

import heapq

from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend.spec import Spec
from tensorspan.errors import require


def require_feedable(fed: Tensor) -> None:
    graph = fed.graph._root
    if fed.spec.known is None and fed not in graph.built_in_values:
        return
    for tensor, spec in _known_only_through(fed).items():
        lost_shape = tensor in graph.built_in_shapes and spec.shape != tensor.spec.shape
        lost_value = tensor in graph.built_in_values and not spec.is_known
        require(
            not (lost_shape or lost_value),
            f"cannot feed {fed.op.label}: the {'shape' if lost_shape else 'value'} of "
            f"'{tensor.name}' is built into the graph; use placeholder_with_default",
        )


def _known_only_through(fed: Tensor) -> dict[Tensor, Spec]:
    """The tensors of which less is known without the value of `fed`, with what is left."""
    vaguer = {fed: Spec(fed.spec.dtype, fed.spec.shape)}
    seen = {op.position: op for op in fed.consumers()}
    pending = sorted(seen)
    while pending:
        op = seen[heapq.heappop(pending)]
        before = op._inferred([x.spec for x in op.inputs])
        after = op._inferred([vaguer.get(x, x.spec) for x in op.inputs])
        for tensor, old, new in zip(op.outputs, before, after, strict=True):
            if old.shape != new.shape or repr(old.known) != repr(new.known):
                vaguer[tensor] = new
                for consumer in tensor.consumers():
                    if consumer.position not in seen:
                        seen[consumer.position] = consumer
                        heapq.heappush(pending, consumer.position)
    return vaguer
