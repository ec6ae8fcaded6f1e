"""Evaluate and train TensorFlow-1-style tensor graphs on whatever devices a machine has."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from tensorspan import _lazy
from tensorspan import dtypes as dtypes
from tensorspan import errors as errors
from tensorspan._engine.graph.graph import Graph as Graph
from tensorspan._engine.graph.op import Op as Op
from tensorspan._engine.graph.operation import Operation as Operation
from tensorspan._engine.graph.scopes import *
from tensorspan._engine.graph.tensor import IndexedSlices as IndexedSlices
from tensorspan._engine.graph.tensor import Tensor as Tensor
from tensorspan._engine.graph.tensor_shape import Dimension as Dimension
from tensorspan._engine.graph.tensor_shape import TensorShape as TensorShape
from tensorspan._engine.ops.array import *
from tensorspan._engine.ops.autodiff import *
from tensorspan._engine.ops.control import *
from tensorspan._engine.ops.debug import *
from tensorspan._engine.ops.identity import *
from tensorspan._engine.ops.linalg import *
from tensorspan._engine.ops.lists import *
from tensorspan._engine.ops.math import *
from tensorspan._engine.ops.random import *
from tensorspan._engine.ops.reduce import *
from tensorspan._engine.ops.sources import *
from tensorspan._engine.ops.state import *
from tensorspan.backend.discovery import list_devices as list_devices
from tensorspan.backend.discovery import list_local_devices as list_local_devices
from tensorspan.dtypes import *
from tensorspan.errors import OpError as OpError

if _typing.TYPE_CHECKING:
    from tensorspan._engine.runtime.config import *
    from tensorspan._engine.runtime.eager import *
    from tensorspan._engine.runtime.resident import Resident as Resident
    from tensorspan._engine.runtime.session import *

__version__ = "0.1.0"
newaxis = None


def __getattr__(name: str) -> _typing.Any:
    if name in _lazy.NAMESPACES:
        return _importlib.import_module(f"tensorspan.{name}")
    if name in _lazy.NAMES:
        module = _importlib.import_module(f"tensorspan.{_lazy.NAMES[name]}")
        return globals().setdefault(name, getattr(module, name))
    raise _lazy.missing(name)


if not _typing.TYPE_CHECKING:
    __all__ = _lazy.public_names(globals())

    def __dir__():
        return __all__
