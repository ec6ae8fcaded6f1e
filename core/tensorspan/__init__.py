"""Evaluate and train TensorFlow-1-style tensor graphs on whatever devices a machine has."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from tensorspan import _lazy, dtypes, errors
from tensorspan.backend.discovery import list_devices, list_local_devices
from tensorspan.dtypes import (
    DType,
    as_dtype,
    bool,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
)
from tensorspan.graph.graph import Graph
from tensorspan.graph.op import Op
from tensorspan.graph.operation import Operation
from tensorspan.graph.scopes import *
from tensorspan.graph.tensor import IndexedSlices, Tensor
from tensorspan.graph.tensor_shape import Dimension, TensorShape
from tensorspan.ops.array import *
from tensorspan.ops.autodiff import *
from tensorspan.ops.control import *
from tensorspan.ops.debug import *
from tensorspan.ops.identity import *
from tensorspan.ops.image import *
from tensorspan.ops.linalg import *
from tensorspan.ops.lists import *
from tensorspan.ops.math import *
from tensorspan.ops.nn import *
from tensorspan.ops.random import *
from tensorspan.ops.reduce import *
from tensorspan.ops.sources import *
from tensorspan.ops.state import *
from tensorspan.runtime.config import ConfigProto, GPUOptions
from tensorspan.runtime.eager import (
    disable_eager_execution,
    enable_eager_execution,
    executing_eagerly,
)
from tensorspan.runtime.resident import Resident
from tensorspan.runtime.session import InteractiveSession, Session, get_default_session

newaxis = None


def __getattr__(name: str) -> _typing.Any:
    if name in _lazy.NAMESPACES:
        return _importlib.import_module(f"tensorspan.{name}")
    if name in _lazy.NAMES:
        return getattr(_importlib.import_module(f"tensorspan.{_lazy.NAMES[name]}"), name)
    raise _lazy.missing(name)
