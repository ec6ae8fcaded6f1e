"""Finding the devices that the installed drivers offer, and what each can do."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import pyopencl as cl
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from tensorspan.backend import Costs
from tensorspan.errors import InvalidValueError, UnavailableError
from tensorspan_opencl.extents import floor_power_of_two
from tensorspan_opencl.runtime import builder_main, pocl
from tensorspan_opencl.target import Target

SCHEDULE_VARIABLE = "TENSORSPAN_OPENCL_SCHEDULE"
PORTABLE_VARIABLE = "TENSORSPAN_OPENCL_PORTABLE"

# Raise this whenever the same kernel comes to be built or saved differently.
_CACHE_FORMAT = 9
# numpy asks the processor itself, so these are right under a virtual machine or an emulator too.
_CPU_FEATURES = frozenset(name for name, is_present in __cpu_features__.items() if is_present)
_EXHAUSTED = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)

_Item = TypeVar("_Item")
is_forked = False
"""Whether this process was forked from one that had already loaded the drivers."""


def find_devices() -> list[cl.Device]:
    """List the usable devices: GPUs first, then by platform name, then in the driver's order."""
    require_same_process()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_note_fork)
    with pocl.starting():
        listed = [_or_empty(platform.get_devices) for platform in _or_empty(cl.get_platforms)]
    offers = filter(None, ([*filter(is_usable, devices)] for devices in listed))
    # If two drivers offer the same hardware we keep the newer, in whatever order they are listed.
    distinct = {_hardware(devices): devices for devices in sorted(offers, key=_driver_version)}
    usable = [device for key in sorted(distinct) for device in distinct[key]]
    return sorted(usable, key=lambda device: kind_of(device) != "GPU")


def _or_empty(listing: Callable[[], Sequence[_Item]]) -> Sequence[_Item]:
    try:
        return listing()
    except cl.Error:  # OpenCL reports an error where there is no driver, or no device.
        return []


def _hardware(devices: Sequence[cl.Device]) -> tuple[str, ...]:
    # Each version of a driver has its own name for the host's processor.
    names = ("" if kind_of(device) == "CPU" else device.name for device in devices)
    return (devices[0].platform.name, *sorted(set(names)))


def _driver_version(devices: Sequence[cl.Device]) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", devices[0].driver_version)]


def is_usable(device: cl.Device) -> bool:
    """Whether the device answers, is available, and has a compiler, OpenCL 1.2 and `long`."""
    try:
        is_old = device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
        has_long = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions
        return bool(device.available and device.compiler_available and has_long and not is_old)
    except cl.Error:
        return False


def devices_like(device: cl.Device) -> list[cl.Device]:
    """The devices of the same model on the same platform, including this one."""
    return builder_main.devices_with(builder_main.identity(device), device.platform)


def address_of(device: cl.Device) -> tuple[tuple[str, ...], int, str | None]:
    """What a builder needs in order to find and open the same device in its own process."""
    number = devices_like(device).index(device)
    return builder_main.identity(device), number, stand_in_processor(device)


def stand_in_processor(device: cl.Device) -> str | None:
    """The processor to compile for, if the driver mistakes this machine's."""
    return pocl.stand_in_processor(device, _CPU_FEATURES)


def cache_key(device: cl.Device) -> str:
    """Everything that a binary depends on, besides its source."""
    processor = sorted(_CPU_FEATURES) if kind_of(device) == "CPU" else []
    return repr([_CACHE_FORMAT, builder_main.identity(device), build_options(device), processor])


def is_exhaustion(error: cl.Error) -> bool:
    """Whether the error means that the device lacks memory, or some other resource."""
    return isinstance(error, cl.MemoryError) or error.code in _EXHAUSTED


def _note_fork() -> None:
    global is_forked
    is_forked = True


def require_same_process() -> None:
    """Refuse to go on in a forked process, where a driver would fail or hang."""
    if is_forked:
        raise UnavailableError(
            "OpenCL cannot be used in a process that was forked after its parent had used it. "
            "Start workers with multiprocessing.get_context('spawn'), or use the numpy device."
        )


def kind_of(device: cl.Device) -> str:
    """The device's type, as `Device.type` spells it."""
    # A simulator may claim to be of every type.
    if device.type & cl.device_type.CPU:
        return "CPU"
    return "GPU" if device.type & cl.device_type.GPU else "ACCELERATOR"


def target_of(device: cl.Device, schedule: str | None = None) -> Target:
    """Describe the device to our compiler.

    `schedule` is "cpu" or "gpu", to use that kind of schedule whatever the device is.
    """
    schedule = (schedule or os.environ.get(SCHEDULE_VARIABLE, "")).lower()
    if schedule not in ("", "cpu", "gpu"):
        raise InvalidValueError(f"{SCHEDULE_VARIABLE} must be 'cpu' or 'gpu', not {schedule!r}")
    gpu = schedule == "gpu" if schedule else kind_of(device) != "CPU"
    largest_group = min(256, device.max_work_group_size, device.max_work_item_sizes[0])
    is_portable = os.environ.get(PORTABLE_VARIABLE, "") not in ("", "0")
    is_nvidia = "cl_nv_device_attribute_query" in device.extensions and not is_portable
    return Target(
        gpu=gpu,
        units=device.max_compute_units,
        width=4 if gpu else floor_power_of_two(min(max(device.native_vector_width_float, 4), 16)),
        group_size=floor_power_of_two(largest_group) if gpu else 1,
        local_bytes=device.local_mem_size,
        max_arguments=min(device.max_parameter_size // 8, 128),
        tensor_cores=gpu and is_nvidia and device.compute_capability_major_nv >= 8,
        warp_groups=gpu and is_nvidia and device.compute_capability_major_nv == 9,
        starts_in_order=gpu and is_nvidia,
        multiplies_pairs=not gpu and pocl.is_pocl(device) and "AVX2" in _CPU_FEATURES,
        exact_division=_offers_exact_division(device),
    )


def _offers_exact_division(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def build_options(device: cl.Device) -> list[str]:
    """The options for the driver's compiler."""
    options = ["-w"]
    if _offers_exact_division(device):
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if processor := stand_in_processor(device):
        # If PoCL has a lasting cache of its own, this keeps out code built for the wrong processor.
        options.append(f"-DPROCESSOR={processor}")
    return options


def costs_of(device: cl.Device) -> Costs:
    """Guess the device's speeds from its clock and its units. Measuring them would need builds."""
    cycles = device.max_compute_units * max(device.max_clock_frequency, 100) * 1e6
    if kind_of(device) == "CPU":
        lanes = max(device.native_vector_width_float, 1)
        return Costs(
            flops=2.5 * lanes * cycles,
            elements=0.5 * lanes * cycles,
            memory_bandwidth=min(11e9 * device.max_compute_units, 60e9),
            transfer_bandwidth=100e9,  # Large arrays are shared with the host.
            latency=20e-6,
            launch=10e-6,
            build=0.2,
            fuses=True,
            sorting=lanes * cycles / 1600,
        )
    # An integrated GPU has narrow units, and the host's memory.
    is_integrated = bool(device.host_unified_memory)
    return Costs(
        flops=(12 if is_integrated else 150) * cycles,
        elements=(6 if is_integrated else 60) * cycles,
        memory_bandwidth=30e9 if is_integrated else 10 * cycles,
        transfer_bandwidth=10e9,
        latency=15e-6,
        launch=5e-6,
        build=0.1,
        fuses=True,
    )
