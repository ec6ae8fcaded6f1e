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
from tensorspan._engine.ops import subscripts as _subscripts  # noqa: F401
from tensorspan._engine.ops.array.blocks import *
from tensorspan._engine.ops.array.creation import *
from tensorspan._engine.ops.array.data_dependent import *
from tensorspan._engine.ops.array.gathering import *
from tensorspan._engine.ops.array.joining import *
from tensorspan._engine.ops.array.measures import *
from tensorspan._engine.ops.array.padding import *
from tensorspan._engine.ops.array.ranges import *
from tensorspan._engine.ops.array.reordering import *
from tensorspan._engine.ops.array.reshaping import *
from tensorspan._engine.ops.array.scattering import *
from tensorspan._engine.ops.array.slicing import *
from tensorspan._engine.ops.autodiff import *
from tensorspan._engine.ops.compositions import *
from tensorspan._engine.ops.control import *
from tensorspan._engine.ops.debug.assertions import *
from tensorspan._engine.ops.debug.callbacks import *
from tensorspan._engine.ops.debug.formulas import *
from tensorspan._engine.ops.debug.numerics import *
from tensorspan._engine.ops.debug.printing import *
from tensorspan._engine.ops.identity import *
from tensorspan._engine.ops.linalg.contraction import *
from tensorspan._engine.ops.linalg.diagonals import *
from tensorspan._engine.ops.linalg.norms import *
from tensorspan._engine.ops.linalg.products import *
from tensorspan._engine.ops.linalg.solvers import *
from tensorspan._engine.ops.lists import *
from tensorspan._engine.ops.math.arithmetic import *
from tensorspan._engine.ops.math.clipping import *
from tensorspan._engine.ops.math.conversion import *
from tensorspan._engine.ops.math.division import *
from tensorspan._engine.ops.math.logic import *
from tensorspan._engine.ops.math.powers import *
from tensorspan._engine.ops.math.rounding import *
from tensorspan._engine.ops.math.sigmoids import *
from tensorspan._engine.ops.math.trigonometry import *
from tensorspan._engine.ops.random.choices import *
from tensorspan._engine.ops.random.distributions import *
from tensorspan._engine.ops.random.seeds import *
from tensorspan._engine.ops.reduce.counting import *
from tensorspan._engine.ops.reduce.functions import *
from tensorspan._engine.ops.reduce.ordering import *
from tensorspan._engine.ops.reduce.scans import *
from tensorspan._engine.ops.reduce.segments import *
from tensorspan._engine.ops.sources import *
from tensorspan._engine.ops.state.assignments import *
from tensorspan._engine.ops.state.initializers import *
from tensorspan._engine.ops.state.scatters import *
from tensorspan._engine.ops.state.templates import *
from tensorspan._engine.ops.state.variable import *
from tensorspan._engine.ops.state.variable_collections import *
from tensorspan._engine.ops.state.variable_lookup import *
from tensorspan._engine.ops.state.variable_scopes import *
from tensorspan.backend.discovery import list_devices as list_devices
from tensorspan.backend.discovery import list_local_devices as list_local_devices
from tensorspan.dtypes import *
from tensorspan.errors import OpError as OpError

if _typing.TYPE_CHECKING:
    from tensorspan._engine.runtime.config import *
    from tensorspan._engine.runtime.eager import *
    from tensorspan._engine.runtime.resident import Resident as Resident
    from tensorspan._engine.runtime.session import *

__version__ = "0.2.0"
VERSION = __version__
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
