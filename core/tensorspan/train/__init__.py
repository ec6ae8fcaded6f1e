"""`ts.train`: optimizers, learning rates, moving averages and checkpoints."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from tensorspan import errors as _errors
from tensorspan.train.averages import ExponentialMovingAverage
from tensorspan.train.optimizer import Optimizer
from tensorspan.train.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
)
from tensorspan.train.schedules import (
    cosine_decay,
    exponential_decay,
    inverse_time_decay,
    natural_exp_decay,
    piecewise_constant,
    piecewise_constant_decay,
    polynomial_decay,
)
from tensorspan.train.step_counter import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)

if _typing.TYPE_CHECKING:
    from tensorspan._engine.formats import (
        NewCheckpointReader,
        Saver,
        checkpoint_exists,
        export_meta_graph,
        get_checkpoint_state,
        import_meta_graph,
        init_from_checkpoint,
        latest_checkpoint,
        list_variables,
        load_checkpoint,
        load_variable,
        update_checkpoint_state,
        write_graph,
    )

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "ExponentialMovingAverage",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "NewCheckpointReader",
    "Optimizer",
    "RMSPropOptimizer",
    "Saver",
    "checkpoint_exists",
    "cosine_decay",
    "create_global_step",
    "exponential_decay",
    "export_meta_graph",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "import_meta_graph",
    "init_from_checkpoint",
    "inverse_time_decay",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "natural_exp_decay",
    "piecewise_constant",
    "piecewise_constant_decay",
    "polynomial_decay",
    "update_checkpoint_state",
    "write_graph",
]

_LEFT_OUT = frozenset(
    "BytesList ClusterSpec Coordinator Example Feature Features FloatList Int64List "
    "MonitoredSession MonitoredTrainingSession QueueRunner Server SessionRunHook Supervisor "
    "SyncReplicasOptimizer add_queue_runner batch replica_device_setter shuffle_batch "
    "slice_input_producer start_queue_runners string_input_producer".split()
)


def __getattr__(name: str) -> _typing.Any:
    if name in __all__:  # The names for files wait until they are used, as they bring protobuf.
        return getattr(_importlib.import_module("tensorspan._engine.formats"), name)
    if name in _LEFT_OUT:
        raise _errors.LeftOutError(
            f"tensorspan leaves out tf.train.{name} on purpose; see docs/tensorflow.md"
        )
    raise AttributeError(f"module 'tensorspan.train' has no attribute {name!r}")
