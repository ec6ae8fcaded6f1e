"""Finding the devices that the installed drivers offer, and what each can do."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import pyopencl as cl

from tensorspan.backend import Costs
from tensorspan.errors import InvalidValueError, UnavailableError
from tensorspan_opencl.runtime import pocl
from tensorspan_opencl.target import Target, floor_power_of_two

SCHEDULE_VARIABLE = "TENSORSPAN_OPENCL_SCHEDULE"

_Item = TypeVar("_Item")
_opened_by: int | None = None


def find_devices() -> list[cl.Device]:
    """GPUs first, and otherwise by the platform's name and in the driver's own order."""
    global _opened_by
    require_same_process()
    _opened_by = os.getpid()
    with pocl.starting():
        listed = [_or_none(platform.get_devices) for platform in _or_none(cl.get_platforms)]
    offers = filter(None, ([*filter(_is_usable, devices)] for devices in listed))
    # Of two drivers for the same hardware the newer stays, whatever order they are listed in.
    distinct = {_hardware(devices): devices for devices in sorted(offers, key=_driver_version)}
    usable = [device for key in sorted(distinct) for device in distinct[key]]
    return sorted(usable, key=lambda device: kind_of(device) != "GPU")


def _or_none(listing: Callable[[], Sequence[_Item]]) -> Sequence[_Item]:
    try:
        return listing()
    except cl.Error:  # Having no driver, or no device, is reported as an error.
        return []


def _hardware(devices: Sequence[cl.Device]) -> tuple[str, ...]:
    # Each version of a driver has its own name for the host's processor.
    names = ("" if kind_of(device) == "CPU" else device.name for device in devices)
    return (devices[0].platform.name, *sorted(set(names)))


def _driver_version(devices: Sequence[cl.Device]) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", devices[0].driver_version)]


def _is_usable(device: cl.Device) -> bool:
    is_old = device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    has_long = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions
    return bool(device.available and device.compiler_available and has_long and not is_old)


def is_forked() -> bool:
    return _opened_by not in (None, os.getpid())


def require_same_process() -> None:
    if is_forked():
        raise UnavailableError(
            "OpenCL cannot be used in a process that was forked after its parent had used it. "
            "Start workers with multiprocessing.get_context('spawn'), or use the numpy device."
        )


def kind_of(device: cl.Device) -> str:
    # A simulator may claim to be of every type.
    if device.type & cl.device_type.CPU:
        return "CPU"
    return "GPU" if device.type & cl.device_type.GPU else "ACCELERATOR"


def target_of(device: cl.Device, schedule: str | None = None) -> Target:
    """`schedule` is "cpu" or "gpu", to use those schedules whatever the device is."""
    schedule = (schedule or os.environ.get(SCHEDULE_VARIABLE, "")).lower()
    if schedule not in ("", "cpu", "gpu"):
        raise InvalidValueError(f"{SCHEDULE_VARIABLE} must be 'cpu' or 'gpu', not {schedule!r}")
    gpu = schedule == "gpu" if schedule else kind_of(device) != "CPU"
    largest_group = min(256, device.max_work_group_size, device.max_work_item_sizes[0])
    is_nvidia = "cl_nv_device_attribute_query" in device.extensions
    return Target(
        gpu=gpu,
        units=device.max_compute_units,
        width=4 if gpu else floor_power_of_two(min(max(device.native_vector_width_float, 4), 16)),
        group_size=floor_power_of_two(largest_group) if gpu else 1,
        local_bytes=device.local_mem_size,
        max_arguments=min(device.max_parameter_size // 8, 128),
        tensor_cores=gpu and is_nvidia and device.compute_capability_major_nv >= 8,
        warp_groups=gpu and is_nvidia and device.compute_capability_major_nv == 9,
        exact_division=_offers_exact_division(device),
    )


def _offers_exact_division(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def build_options(device: cl.Device) -> list[str]:
    return ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * _offers_exact_division(device)]


def costs_of(device: cl.Device) -> Costs:
    """Guesses from the clock and the number of units, since measuring would need a build."""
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
