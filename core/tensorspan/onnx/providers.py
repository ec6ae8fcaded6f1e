"""From onnxruntime's execution providers to devices, and back."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.errors import require

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
OptionsByProvider: TypeAlias = dict[str, dict[str, str]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_FOR_GPUS = [
    f"{name}ExecutionProvider"
    for name in "Tensorrt NvTensorRTRTX CUDA MIGraphX ROCM CoreML Dml WebGpu OpenCL".split()
]


def get_all_providers() -> list[str]:
    """Return the providers that have a meaning here. All but the last mean the GPUs."""
    return [*_FOR_GPUS, CPU]


def get_available_providers() -> list[str]:
    """Return the CPU's provider, after CUDA's if the machine has a GPU of any make.

    CUDA's is the name that programs look for before they ask for a GPU.
    """
    return [CUDA, CPU] if _gpus() else [CPU]


def get_device() -> str:
    """Return "GPU" if the machine has one, and otherwise "CPU"."""
    return "GPU" if _gpus() else "CPU"


def _gpus() -> list[Device]:
    return queries.matching(queries.parse("gpu"))


def with_options(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> OptionsByProvider:
    """Return each provider with its options, from either of the ways to give those."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if listed and options is not None:
        require(len(listed) == len(options), "provider_options must be as long as providers")
        pairs: list[Any] = list(zip(listed, options, strict=True))
    else:
        pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in listed]
    found: OptionsByProvider = {}
    for pair in pairs:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        require(
            is_pair and isinstance(pair[0], str) and isinstance(pair[1], Mapping),
            f"a provider is a name, or a name with a dict of options, not {pair!r}",
        )
        found.setdefault(pair[0], {str(key): str(value) for key, value in pair[1].items()})
    return found


def devices_for(providers: OptionsByProvider) -> list[str]:
    """Return the device queries that providers mean. An empty list leaves the choice to costs."""
    for name, options in providers.items():
        if name in _FOR_GPUS and _gpus():
            return [f"gpu:{options.get('device_id', '*')}", "cpu"]
    if absent := [name for name in providers if name != CPU]:
        warnings.warn(f"no device serves {', '.join(absent)}, so the CPU is used", stacklevel=4)
    return ["cpu"] if providers else []


def in_use(asked: OptionsByProvider, devices: Sequence[Device]) -> OptionsByProvider:
    """Return the providers that stand for a session's devices, with the options asked for."""
    has_gpu = any(device.type == "GPU" for device in devices)
    for_gpus = ([name for name in asked if name in _FOR_GPUS] or [CUDA]) if has_gpu else []
    return {name: dict(asked.get(name, {})) for name in (*for_gpus, CPU)}
