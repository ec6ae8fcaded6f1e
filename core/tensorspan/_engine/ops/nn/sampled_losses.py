"""Losses over very many classes, estimated from the true ones and a sample of the rest."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, linalg, math, reduce
from tensorspan._engine.ops.identity import stop_gradient
from tensorspan._engine.ops.nn import cross_entropy
from tensorspan._engine.ops.nn.candidates import log_uniform_candidate_sampler
from tensorspan._engine.ops.nn.embedding import embedding_lookup
from tensorspan._engine.ops.sources import convert_to_tensor

__all__ = ["nce_loss", "sampled_softmax_loss"]


def _targets_and_logits(
    tables: tuple[Any, Any],
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    partition_strategy: str,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Both have a column for each true class, and then one for each sampled class."""
    inputs, labels = convert_to_tensor(inputs), math.cast(labels, dtypes.int64)
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(
            labels, num_true, num_sampled, True, num_classes, seed
        )
    sampled, *expected = map(stop_gradient, sampled_values)
    sampled, labels = math.cast(sampled, dtypes.int64), array.reshape(labels, [-1, num_true])

    def rows(classes: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, and the biases corrected for how often each class is drawn."""
        weights, biases = (
            math.cast(embedding_lookup(table, classes, partition_strategy), inputs.dtype)
            for table in tables
        )
        return weights, biases - math.cast(math.log(count), inputs.dtype)

    weights, biases = rows(labels, expected[0])
    of_true = reduce.reduce_sum(array.expand_dims(inputs, 1) * weights, 2) + biases
    weights, biases = rows(sampled, expected[1])
    of_sampled = linalg.matmul(inputs, weights, transpose_b=True) + biases
    if remove_accidental_hits:
        is_hit = reduce.reduce_any(math.equal(array.expand_dims(labels, 2), sampled), 1)
        of_sampled += math.cast(is_hit, inputs.dtype) * max(inputs.dtype.min, dtypes.float32.min)
    targets = [array.ones_like(of_true) / num_true, array.zeros_like(of_sampled)]
    return array.concat(targets, 1), array.concat([of_true, of_sampled], 1)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:
    """Return each row's noise-contrastive loss, over its true classes and a sample of others.

    The default sampler assumes that the classes are sorted from the most frequent to the least.
    """
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    with name_scope(name, "nce_loss", [weights, biases, labels, inputs]):
        pair = _targets_and_logits((weights, biases), labels, inputs, *sampling, partition_strategy)
        return reduce.reduce_sum(cross_entropy.sigmoid_cross_entropy_with_logits(*pair), 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """Return each row's softmax cross entropy, over its true classes and a sample of others."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    with name_scope(name, "sampled_softmax_loss", [weights, biases, labels, inputs]):
        pair = _targets_and_logits(
            (weights, biases), labels, inputs, *sampling, partition_strategy, seed
        )
        return cross_entropy.softmax_cross_entropy_with_logits(*pair)
