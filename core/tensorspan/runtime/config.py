"""TensorFlow's options for a session."""

from __future__ import annotations

from dataclasses import dataclass, field

__all__ = ["ConfigProto", "GPUOptions"]


@dataclass(kw_only=True)
class GPUOptions:
    """Accepted so that scripts run. Device memory is always taken as it is needed."""

    allow_growth: bool = False
    per_process_gpu_memory_fraction: float = 0.0
    allocator_type: str = ""
    visible_device_list: str = ""


@dataclass(kw_only=True)
class ConfigProto:
    """The first two take effect. The others are accepted so that scripts run."""

    allow_soft_placement: bool = False
    log_device_placement: bool = False
    gpu_options: GPUOptions = field(default_factory=GPUOptions)
    device_count: dict[str, int] = field(default_factory=dict)
    intra_op_parallelism_threads: int = 0
    inter_op_parallelism_threads: int = 0
