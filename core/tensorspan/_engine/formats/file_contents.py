"""`read_file`, which brings the bytes of a file into a run."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from tensorspan._engine.formats import disk
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray


class ReadFile(HostOp):
    """It is not registered, so that an imported graph can never open a path that it names."""

    signature = "filename: string -> contents: string"
    differentiable = False

    def infer(self, filename: Spec) -> Shape:
        return filename.with_rank(0, "the file's name")

    def run(self, filename: NDArray) -> NDArray:
        return np.array(disk.read_bytes(os.fsdecode(filename.item())), object)


def read_file(filename: Any, name: str | None = None) -> Tensor:
    """Return the whole of a file as a string scalar. Each run reads the file again."""
    path = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
    return ReadFile()(path, name=name)
