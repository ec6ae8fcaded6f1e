"""What the compiler knows about a device."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Target:
    """The facts about a device that decide which kernels are written for it."""

    gpu: bool
    """Whether to use the GPU schedules. The CPU schedules have one work item in each group."""
    units: int
    """The number of compute units, which are cores or multiprocessors."""
    width: int
    """The number of lanes in the widest vector that a kernel should use."""
    group_size: int
    """The number of work items in a group, which is a power of two."""
    local_bytes: int
    """The size of the local memory that one group may use."""
    max_arguments: int
    """The most arguments that one kernel may take."""
    tensor_cores: bool = False
    """Whether NVIDIA's float16 matrix instructions can be written inline."""
    warp_groups: bool = False
    """Whether the faster instructions of compute capability 9.0 can be too. See `codegen.ptx`."""
    starts_in_order: bool = False
    """Whether groups start in order and then keep running, so one may wait for earlier ones."""
    multiplies_pairs: bool = False
    """Whether x86's instruction for pairs of 16-bit integers can be used. See `byte_products`."""
    exact_division: bool = True
    """Whether the driver rounds float32 division and sqrt correctly. If not, kernels do."""

    @property
    def max_buffers(self) -> int:
        """How many of a fused kernel's arguments may be buffers. The rest are kept for numbers."""
        return self.max_arguments // 2
