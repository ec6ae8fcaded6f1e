"""Evaluate and train TensorFlow-1-style tensor graphs on whatever devices a machine has."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from tensorspan import _lazy
from tensorspan import dtypes as dtypes
from tensorspan import errors as errors
from tensorspan.backend.discovery import list_devices as list_devices
from tensorspan.backend.discovery import list_local_devices as list_local_devices
from tensorspan.dtypes import *
from tensorspan.errors import OpError as OpError
from tensorspan.graph.graph import Graph as Graph
from tensorspan.graph.op import Op as Op
from tensorspan.graph.operation import Operation as Operation
from tensorspan.graph.scopes import *
from tensorspan.graph.tensor import IndexedSlices as IndexedSlices
from tensorspan.graph.tensor import Tensor as Tensor
from tensorspan.graph.tensor_shape import Dimension as Dimension
from tensorspan.graph.tensor_shape import TensorShape as TensorShape
from tensorspan.ops.array import *
from tensorspan.ops.autodiff import *
from tensorspan.ops.control import *
from tensorspan.ops.debug import *
from tensorspan.ops.identity import *
from tensorspan.ops.linalg import *
from tensorspan.ops.lists import *
from tensorspan.ops.math import *
from tensorspan.ops.random import *
from tensorspan.ops.reduce import *
from tensorspan.ops.sources import *
from tensorspan.ops.state import *

if _typing.TYPE_CHECKING:
    from tensorspan.runtime.config import *
    from tensorspan.runtime.eager import *
    from tensorspan.runtime.resident import Resident as Resident
    from tensorspan.runtime.session import *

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
