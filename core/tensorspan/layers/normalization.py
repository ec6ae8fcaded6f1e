"""The batch normalisation layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import array, math, state
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.nn.arguments import integers
from tensorspan._engine.ops.nn.batch_norm import fused_batch_norm
from tensorspan._engine.ops.nn.layout import data_format_for
from tensorspan._engine.ops.nn.normalization import batch_normalization, moments
from tensorspan._engine.ops.sources import static_value
from tensorspan._engine.ops.state import Variable
from tensorspan.backend import shapes
from tensorspan.dtypes import as_dtype
from tensorspan.errors import UnimplementedError, require
from tensorspan.layers.base import Declared
from tensorspan.layers.stateless import by_phase


@dataclass(eq=False, repr=False)
class BatchNormalization(Declared):
    """A layer that normalises each channel, and then applies a learned scale and offset.

    In training it uses the batch's mean and variance, and otherwise their moving averages. The
    averages move only when the operations in `GraphKeys.UPDATE_OPS` run.
    """

    axis: Any = -1
    momentum: Any = 0.99
    epsilon: float = 0.001
    center: bool = True
    scale: bool = True
    beta_initializer: Any = "zeros"
    gamma_initializer: Any = "ones"
    moving_mean_initializer: Any = "zeros"
    moving_variance_initializer: Any = "ones"
    beta_regularizer: Any = None
    gamma_regularizer: Any = None
    beta_constraint: Any = None
    gamma_constraint: Any = None
    trainable: bool = True
    name: Any = None
    renorm: bool = False
    renorm_clipping: Any = None
    renorm_momentum: float = 0.99
    fused: bool | None = None
    virtual_batch_size: int | None = None
    adjustment: Any = None

    def build(self, input_shape: TensorShape) -> None:
        for option in "renorm", "virtual_batch_size", "adjustment":
            if getattr(self, option):
                raise UnimplementedError(f"batch normalisation does not offer {option}")
        self._require_floats()
        rank = input_shape.ndims or 0
        require(rank, f"'{self.scope_name}' needs an input of known rank, not {input_shape}")
        self.axis = [shapes.normalize_axis(axis, rank) for axis in integers(self.axis, "axis")]
        self._spread = [
            self._known_size(input_shape, i) if i in self.axis else 1 for i in range(rank)
        ]
        self._shape = self._spread if len(self.axis) > 1 else [self._spread[self.axis[0]]]
        self._wide = dtypes.float32 if self.dtype in dtypes.HALVES else as_dtype(self.dtype)
        # This choice shows in the numbers: only the fused form averages the unbiased variance.
        self.fused = (
            self.fused is not False
            and rank in (4, 5)
            and self.axis in ([1], [rank - 1])
            and self._wide is dtypes.float32
        )
        self.gamma = self._parameter("gamma") if self.scale else None
        self.beta = self._parameter("beta") if self.center else None
        self.moving_mean = self._parameter("moving_mean", trainable=False)
        self.moving_variance = self._parameter("moving_variance", trainable=False)
        self.built = True

    def _parameter(self, name: str, trainable: bool = True) -> Variable:
        options = ("initializer", "regularizer", "constraint")
        chosen = {option: getattr(self, f"{name}_{option}", None) for option in options}
        return self.add_weight(name, self._shape, self._wide, trainable=trainable, **chosen)

    def call(self, inputs: Tensor, training: Any = False) -> Any:
        normalised = self._fused if self.fused else self._plain
        outputs, mean, variance = by_phase(
            training, lambda: normalised(inputs, True), lambda: normalised(inputs, False)
        )
        known = static_value(False if training is None else training)
        if self.trainable and (known is None or known):
            # Outside training the statistics are the averages themselves, so nothing moves.
            for average, sample in (self.moving_mean, mean), (self.moving_variance, variance):
                step = (average - sample) * math.cast(1 - self.momentum, sample.dtype)
                self.add_update(state.assign_sub(average, step, name="AssignMovingAvg"))
        return outputs

    def _fused(self, x: Tensor, is_training: bool) -> tuple[Tensor, Tensor, Tensor]:
        return fused_batch_norm(
            x,
            array.ones(self._shape) if self.gamma is None else self.gamma,
            array.zeros(self._shape) if self.beta is None else self.beta,
            self.moving_mean,
            self.moving_variance,
            self.epsilon,
            data_format_for(x.spec.rank - 2, self.axis == [1]),
            is_training,
        )

    def _plain(self, x: Tensor, is_training: bool) -> tuple[Tensor, Tensor, Tensor]:
        wide, others = (
            math.cast(x, self._wide),
            [i for i in range(x.spec.rank) if i not in self.axis],
        )
        if is_training:
            mean, variance = moments(wide, others, keepdims=len(self.axis) > 1)
        else:
            mean, variance = identity(self.moving_mean), identity(self.moving_variance)
        terms: list[Any] = [mean, variance, self.beta, self.gamma]
        if self.axis != [x.spec.rank - 1]:
            terms = [None if term is None else array.reshape(term, self._spread) for term in terms]
        shifted_by, spread, offset, scale = terms
        outputs = batch_normalization(wide, shifted_by, spread, offset, scale, self.epsilon)
        return math.cast(outputs, x.dtype), mean, variance
