"""TensorFlow's options for a session, and what they mean for its devices."""

from __future__ import annotations

from dataclasses import dataclass, field

from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.errors import require

__all__ = ["ConfigProto", "GPUOptions"]


@dataclass(kw_only=True)
class GPUOptions:
    """Options for a session's GPUs. Their memory is always taken only as it is needed."""

    allow_growth: bool = False
    per_process_gpu_memory_fraction: float = 0.0
    allocator_type: str = ""
    visible_device_list: str = ""
    """The GPUs that the session may use. With `"2,0"`, its `/gpu:0` is the machine's third."""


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
