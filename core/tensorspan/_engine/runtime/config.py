"""TensorFlow's options for a session, and what they mean for its devices."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.errors import UnimplementedError, require

__all__ = ["ConfigProto", "GPUOptions", "GraphOptions", "OptimizerOptions"]


@dataclass(kw_only=True)
class GPUOptions:
    """Options for a session's GPUs. Their memory is always taken only as it is needed."""

    allow_growth: bool = False
    per_process_gpu_memory_fraction: float = 0.0
    allocator_type: str = ""
    deferred_deletion_bytes: int = 0
    force_gpu_compatible: bool = False
    polling_active_delay_usecs: int = 0
    polling_inactive_delay_msecs: int = 0
    visible_device_list: str = ""
    """The GPUs that the session may use. With `"2,0"`, its `/gpu:0` is the machine's third."""


@dataclass(kw_only=True)
class OptimizerOptions:
    """Hints to TensorFlow's optimizer of graphs. They have no effect."""

    L1, L0 = 0, -1
    DEFAULT, OFF, ON_1, ON_2 = 0, -1, 1, 2

    do_common_subexpression_elimination: bool = False
    do_constant_folding: bool = False
    max_folded_constant_in_bytes: int = 0
    do_function_inlining: bool = False
    opt_level: int = 0
    global_jit_level: int = 0
    cpu_global_jit: bool = False


@dataclass(kw_only=True)
class GraphOptions:
    """Hints about how TensorFlow prepares a graph. They have no effect."""

    optimizer_options: OptimizerOptions = field(default_factory=OptimizerOptions)
    rewrite_options: Any = field(default_factory=SimpleNamespace)
    """Any field may be set. Precision is never lowered, even with `auto_mixed_precision`."""
    enable_recv_scheduling: bool = False
    build_cost_model: int = 0
    build_cost_model_after: int = 0
    infer_shapes: bool = False
    place_pruned_graph: bool = False
    enable_bfloat16_sendrecv: bool = False
    timeline_step: int = 0


@dataclass(kw_only=True)
class ConfigProto:
    """TensorFlow's options for a session. The counts of threads have no effect."""

    allow_soft_placement: bool = False
    log_device_placement: bool = False
    gpu_options: GPUOptions = field(default_factory=GPUOptions)
    device_count: dict[str, int] = field(default_factory=dict)
    """`"GPU"` limits how many GPUs are used. `"CPU"` is how many CPUs can be pinned, at least."""
    intra_op_parallelism_threads: int = 0
    inter_op_parallelism_threads: int = 0
    use_per_session_threads: bool = False
    placement_period: int = 0
    graph_options: GraphOptions = field(default_factory=GraphOptions)
    isolate_session_state: bool = False
    """It has no effect, because sessions never share variables."""
    operation_timeout_in_ms: int = 0
    """A session refuses a timeout, as it does `device_filters` and `cluster_def`."""
    device_filters: list[str] = field(default_factory=list)
    cluster_def: Any = None


def refuse_unsupported(config: ConfigProto) -> None:
    """Refuse the options that a session cannot honour, and that would change what it does."""
    for name in ("operation_timeout_in_ms", "device_filters", "cluster_def"):
        if getattr(config, name):
            raise UnimplementedError(f"a session cannot honour ConfigProto's {name}; leave it out")


def visible_gpus(config: ConfigProto) -> list[Device] | None:
    """The GPUs that `config` leaves a session, in the order of their numbers. None means all."""
    count, listed = config.device_count.get("GPU"), config.gpu_options.visible_device_list
    require(count is None or count >= 0, "device_count['GPU'] must not be negative")
    require(config.device_count.get("CPU", 1) > 0, "device_count['CPU'] must be at least 1")
    if count == 0:
        return []  # This answer opens no driver.
    if count is None and not listed:
        return None
    gpus = queries.matching(queries.Query(type="GPU"))
    if listed:
        by_number = {str(i): gpu for i, gpu in enumerate(gpus)}
        numbers = [number.strip() for number in listed.split(",")]
        # As in TensorFlow, the list is ignored on a machine without a GPU.
        require(
            not gpus or len(by_number.keys() & numbers) == len(numbers),
            f"visible_device_list is {listed!r}, but must hold different numbers below {len(gpus)}",
        )
        gpus = [by_number[number] for number in numbers if gpus]
    return gpus[:count]
