"""onnxruntime's options for a session and for a run.

An option that changes answers is honoured or refused. The others tune onnxruntime's threads, memory
and logs, so they are stored and have no effect.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidStateError, UnimplementedError, require
from tensorspan.onnx.ort_value import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    """How much onnxruntime rewrites a graph. tensorspan plans alike at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Whether onnxruntime runs independent nodes at once. It has no effect here."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """How onnxruntime orders the nodes. It has no effect here."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """The options of an `InferenceSession`.

    `enable_profiling` times each kernel, for `end_profiling`. `optimized_model_filepath` receives a
    copy of the model as it is, since tensorspan optimizes its plans and not the model. The other
    attributes have no effect.
    """

    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    use_deterministic_compute: bool = False
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _initializers: dict[str, NDArray] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Set an entry. Two have an effect.

        `session.disable_cpu_ep_fallback` is `fallback=False`, and
        `session.model_external_initializers_file_folder_path` is the folder of the external data
        of a model that is given as bytes.
        """
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Return an entry that has been set."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix the size of the symbolic dimension that has this name."""
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fix the size of the open dimensions that have this denotation, such as "DATA_BATCH"."""
        self._sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use `value` in place of the model's initializer of this name."""
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Use these values in place of initializers, whose files are then not read."""
        require(len(names) == len(values), "there must be one value for each name")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> None:
        """Refuse a library of ops, which only onnxruntime itself can load."""
        raise UnimplementedError(f"tensorspan cannot load onnxruntime's library of ops {path}")


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    """The options of one run. While `terminate` is set, no run starts. The rest have no effect."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Set an entry."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Return an entry that has been set."""
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidStateError(f"the entry '{key}' has not been set")
    return entries[key]
