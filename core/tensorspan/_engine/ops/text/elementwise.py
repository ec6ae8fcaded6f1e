"""What the ops that treat each string on its own have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorspan._engine.graph.op import HostOp
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray


def mapped(function: Callable[[Any], Any], x: NDArray, dtype: npt.DTypeLike = object) -> NDArray:
    """Return an array of `dtype` that holds `function` of each element of `x`."""
    return np.array(list(map(function, x.ravel().tolist())), dtype).reshape(x.shape)


class OfEachString(HostOp):
    """An op whose result has the shape of its first input."""

    signature = "input: string -> output: string"
    differentiable = False

    def infer(self, x: Spec, *_: Spec) -> Shape:
        return x.shape
