"""From a model and a command's options to fetches and feeds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorspan._engine.formats import Model, arrays, limits, open_model
from tensorspan._engine.formats.filesystems import is_address
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Placeholder
from tensorspan._engine.planner.passes.prune import prune
from tensorspan._engine.runtime.session import Session
from tensorspan.backend import shapes
from tensorspan.dtypes import NDArray, is_bool, is_float, is_numeric
from tensorspan.errors import Error, InvalidValueError, require
from tensorspan.tools.comparing.reproducer import is_reproducer, read_reproducer

# The sizes given to an input's unknown axes: the first is usually a batch.
_FIRST_AXIS, _OTHER_AXES = 1, 32


@dataclass
class Request:
    model: Model
    fetches: dict[str, Tensor]
    feeds: dict[Tensor, NDArray]
    drawn: dict[str, list[int]] = field(default_factory=dict)
    """The shape of each input that was given random values."""

    def session(self, devices: Sequence[str] | None, **options: Any) -> Session:
        session = Session(graph=self.model.graph, devices=devices and ",".join(devices), **options)
        self.model.restore(session)
        return session

    def draw_missing(self, shape_options: Sequence[str] | None, seed: int) -> None:
        """Give random values to the inputs that the fetches need and that are not fed."""
        require(seed >= 0, "the seed must not be negative")
        declared = self.model.named_shapes()
        given, sizes = _shapes_and_sizes(self.model, shape_options or ())
        for tensor, shape in (given | {x: value.shape for x, value in self.feeds.items()}).items():
            pairs = zip(declared.get(tensor, ()), shape, strict=False)
            sizes |= {dim: n for dim, n in pairs if isinstance(dim, str) and dim not in sizes}
        steps = prune([*self.feeds], [*self.fetches.values()]).steps
        needed = [step.origin.outputs[0] for step in steps if isinstance(step.op, Placeholder)]
        names = {tensor: name for name, tensor in self.model.inputs.items()}
        generator = np.random.default_rng(seed)
        for tensor in dict.fromkeys([*needed, *given]):
            if tensor not in self.feeds:
                name = names.get(tensor, tensor.name)
                if tensor in given:
                    shape = given[tensor]
                else:
                    shape = _guessed_shape(tensor, name, declared.get(tensor), sizes)
                self.feeds[tensor] = _random(generator, tensor, shape)
                self.drawn[name] = list(shape)


def request(
    path: str,
    signature: str | None,
    feeds: Sequence[str] | None,
    fetches: Sequence[str] | None,
    keep_devices: bool = False,
    checkpoint: str | None = None,
) -> Request:
    """Open the model, and read the arrays to feed."""
    named: list[tuple[str, NDArray]] = []
    if is_reproducer(path):
        stored = read_reproducer(path)
        path, named, fetches = (
            stored.graph_file,
            [*stored.inputs.items()],
            fetches or stored.outputs,
        )
    model = open_model(path, signature, keep_devices, checkpoint)
    named += [pair for option in feeds or () for pair in _feed(option)]
    wanted = {name: _tensor(model, name, model.outputs) for name in fetches or model.outputs}
    require(wanted, f"{path} has no outputs; name one with --fetch")
    return Request(model, wanted, {_tensor(model, name, model.inputs): x for name, x in named})


def require_trained(model: Model, fetches: Iterable[Tensor], fed: Iterable[Tensor] = ()) -> None:
    """Refuse fetches that depend on a variable to which no checkpoint gives a value."""
    if model.checkpoint is None:
        steps = prune([*fed], [*fetches]).steps
        if variable := next((step.origin for step in steps if step.op._is_variable), None):
            raise InvalidValueError(
                f"the model holds no trained value for the variable '{variable.name}'. "
                "Give --checkpoint, or --untrained to use the initial values"
            )


def _feed(option: str) -> Iterator[tuple[str, NDArray]]:
    """The arrays that `FILE` or `NAME=FILE` gives, each after the name of its input."""
    name, _, file = option.partition("=")
    if not file or is_address(option) or os.path.exists(option):  # noqa: PTH110
        yield from arrays.read_arrays(option).items()
        return
    stored = arrays.read_arrays(file)
    require(len(stored) == 1 or name in stored, f"{file} has no array named '{name}'")
    yield name, stored[name] if name in stored else next(iter(stored.values()))


def _shapes_and_sizes(
    model: Model, options: Sequence[str]
) -> tuple[dict[Tensor, tuple[int, ...]], dict[str, int]]:
    """Sort the `--shape` options into the shapes of inputs and the sizes of named dimensions."""
    dimensions = {dim for shape in model.named_shapes().values() for dim in shape}
    given, sizes = {}, {}
    for option in options:
        name, _, text = option.rpartition("=")
        require(re.fullmatch(r"(\d+([,x]\d+)*)?", text), f"'{text}' is not a shape such as 1,28,28")
        if name in dimensions and name not in model.inputs:
            require(text.isdecimal(), f"the dimension '{name}' takes one size, not '{text}'")
            sizes[name] = int(text)
        else:
            given[_tensor(model, name, model.inputs)] = tuple(map(int, re.findall(r"\d+", text)))
    return given, sizes


def _tensor(model: Model, name: str, usual: Mapping[str, Tensor]) -> Tensor:
    """By the model's name for it, or by the graph's. With one input, no name is needed."""
    if not name and len(usual) == 1:
        return next(iter(usual.values()))
    if name in usual:
        return usual[name]
    if name in model.graph.named_tensors:
        return model.graph.named_tensors[name]
    try:
        return model.graph.get_tensor_by_name(name if re.search(r":\d+$", name) else f"{name}:0")
    except Error:
        problem = f"the model has no tensor '{name}'" if name else "say which input, as NAME=..."
        raise InvalidValueError(f"{problem}; try one of: {', '.join(list(usual)[:20])}") from None


def _guessed_shape(
    tensor: Tensor, name: str, declared: Sequence[int | str | None] | None, sizes: dict[str, int]
) -> tuple[int, ...]:
    shape = tensor.spec.shape if declared is None else declared
    if shape is None and not tensor.dtype.is_bool:
        raise InvalidValueError(f"the input '{name}' has no known rank; give --shape or --feed")
    return tuple(
        _size(dim, _OTHER_AXES if i else _FIRST_AXIS, sizes) for i, dim in enumerate(shape or ())
    )


def _size(dim: int | str | None, default: int, sizes: dict[str, int]) -> int:
    """A name has one size in all inputs, which `sizes` keeps. Some are sums, such as "past + 1"."""
    if not isinstance(dim, str):
        return default if dim is None else dim
    if dim not in sizes:
        terms = [term.strip() for term in dim.split("+")]
        sizes[dim] = sum(
            int(term) if re.fullmatch(r"[0-9]{1,9}", term) else sizes.setdefault(term, default)
            for term in terms
        )
    return sizes[dim]


def _random(generator: np.random.Generator, tensor: Tensor, shape: tuple[int, ...]) -> NDArray:
    """Wide integers are 0 or 1, as they may be indices. A lone flag, as `is_training`, is off."""
    dtype = tensor.spec.dtype
    require(is_numeric(dtype), f"cannot make up a {tensor.dtype.name} for {tensor.op.label}")
    what = f"the size in bytes of {tensor.op.label}, of shape {shapes.show(shape)},"
    limits.check(dtype.itemsize * int(np.prod(shape, dtype=object)), limits.CONSTANT_BYTES, what)
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape), dtype)
    if not is_bool(dtype) and dtype.itemsize == 1:
        return np.asarray(generator.integers(256, size=shape)).astype(dtype)
    return np.asarray(generator.integers(2 if shape else 1, size=shape), dtype)
