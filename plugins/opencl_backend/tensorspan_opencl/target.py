"""What the compiler knows about a device."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Target:
    gpu: bool
    """Whether to use the GPU schedules. The CPU schedules have one work item in each group."""
    units: int
    """Compute units: cores or multiprocessors."""
    width: int
    """The lanes of the widest vector to use."""
    group_size: int
    """The work items of a group: a power of two."""
    local_bytes: int
    max_arguments: int
    tensor_cores: bool = False
    """Whether NVIDIA's float16 matrix instructions can be written inline."""
    warp_groups: bool = False
    """Whether it has the faster ones of compute capability 9.0. See `codegen.ptx`."""
    exact_division: bool = True
    """Whether the driver rounds float32 division and sqrt correctly. If not, kernels do."""

    @property
    def max_buffers(self) -> int:
        """How many of a fused kernel's arguments may be buffers; numbers need the rest."""
        return self.max_arguments // 2


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def floor_power_of_two(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)
