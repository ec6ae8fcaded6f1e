"""The sources of the results that count as right: a device, a peer, or stored answers."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tensorspan._engine.formats import arrays
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.planner.ir import Slot
from tensorspan._engine.runtime.resident import Resident
from tensorspan.backend import EXTRA_DTYPES
from tensorspan.dtypes import NDArray, is_numeric
from tensorspan.errors import UnavailableError, require
from tensorspan.tools.comparing.runner import Task, Values, numbers
from tensorspan.tools.peers import Peer
from tensorspan.tools.requests import Request

Answers: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
"""An array for each output's name, or an `.npz` file of them."""
_PEER_TIMEOUT = 3600


@dataclass(frozen=True, eq=False)
class Baseline:
    """A name for reports, and the value that each result should have."""

    name: str
    expected: Values
    inner_values: Callable[[Values], Values] | None = None
    """Given our value of every slot, this returns the baseline's own for those that it can show."""


def stored_baseline(answers: Answers, task: Task) -> Baseline:
    """Return the baseline whose results were written down earlier."""
    name = "the stored answers" if isinstance(answers, Mapping) else os.fspath(answers)
    stored = answers if isinstance(answers, Mapping) else arrays.read_arrays(answers)
    outputs = _numeric_outputs(task)
    if [*stored] == [""] and len(outputs) == 1:  # An .npy file has one array, without a name.
        stored = dict.fromkeys(outputs, stored[""])
    expected = {}
    for key, slot in outputs.items():
        require(key in stored, f"there is no '{key}' in {name}, only: {', '.join([*stored][:20])}")
        array = np.asarray(stored[key])
        require(is_numeric(array.dtype), f"'{key}' in {name} holds no numbers")
        assert slot.dtype
        # A file may hold a float in another width, and has no names for the types numpy lacks.
        wanted = slot.dtype.numpy
        if wanted in EXTRA_DTYPES or array.dtype.kind == wanted.kind:
            array = array.astype(wanted)
        expected[slot] = Resident.on_host(array)
    return Baseline(name, expected)


def peer_baseline(peer: Peer, asked: Request, task: Task) -> Baseline:
    """Return the baseline that runs the model's file on `peer`."""

    def values_of(tensors: Mapping[Slot, Tensor]) -> Values:
        results = _run(peer, asked, [*map(asked.name_in_file, tensors.values())])
        pairs = zip(tensors, results, strict=True)
        return {slot: Resident.on_host(x) for slot, x in pairs if x is not None}

    def inner_values(ours: Values) -> Values:
        # One node of an ONNX file may become several ops, and only the last result has a name.
        in_file = task.graph._names_in_file if asked.model.onnx else None
        tensors = {
            slot: tensor
            for step in task.routine.steps
            for slot, tensor in task.tensors_of(step).items()
            if numbers(ours, slot) is not None and (in_file is None or tensor in in_file)
        }
        try:
            return values_of(tensors)
        except UnavailableError as error:
            warnings.warn(f"only the outputs can be checked, because {error}", stacklevel=1)
            return {}

    outputs = {slot: asked.fetches[name] for name, slot in _numeric_outputs(task).items()}
    return Baseline(peer.name, values_of(outputs) if outputs else {}, inner_values)


def _numeric_outputs(task: Task) -> dict[str, Slot]:
    return {name: x for name, x in task.outputs.items() if x.dtype and is_numeric(x.dtype.numpy)}


def _run(peer: Peer, asked: Request, outputs: Sequence[str]) -> list[NDArray | None]:
    arguments = peer.arguments(asked, outputs)
    with contextlib.closing(peer.start(_PEER_TIMEOUT)) as worker:
        try:
            worker.ask("open", peer.script, arguments, asked.feeds_by_name())
            return list(worker.ask("results"))
        except UnavailableError as error:
            raise UnavailableError(f"{peer.name} failed: {error}") from None
