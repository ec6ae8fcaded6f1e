"""From a model's file and a user's options to fetches and feeds."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tensorspan._engine.formats import Model, arrays, limits, open_model
from tensorspan._engine.formats.filesystems import is_address
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Placeholder
from tensorspan._engine.planner.passes.prune import prune
from tensorspan._engine.planner.placement.policy import DeviceList
from tensorspan._engine.runtime.feeds import fed_value
from tensorspan._engine.runtime.session import Session
from tensorspan.backend import shapes
from tensorspan.dtypes import NDArray, is_bool, is_float, is_numeric
from tensorspan.errors import Error, InvalidValueError, require
from tensorspan.tools.comparing.reproducer import is_reproducer, read_reproducer
from tensorspan.tools.images import image_feed, is_image

Feeds: TypeAlias = Mapping[str, Any] | Sequence[str]
"""An array or a file for each input's name, or else files in the form `[NAME=]FILE`."""
Shapes: TypeAlias = Mapping[str, int | Sequence[int]]
"""A shape for each input's name, or a size for each name of a dimension."""
Ranges: TypeAlias = Mapping[str, tuple[float, float]]
"""The lowest and the highest value for each input's name."""

# The sizes given to an input's unknown axes: the first is usually a batch.
_FIRST_AXIS, _OTHER_AXES = 1, 32


@dataclass
class Request:
    """An opened model, with the tensors to fetch from it and the arrays to feed it."""

    path: str
    model: Model
    fetches: dict[str, Tensor]
    feeds: dict[Tensor, NDArray]
    ranges: dict[Tensor, tuple[float, float]]
    drawn: dict[str, list[int]] = field(default_factory=dict)
    """The shape of each input that was given random values."""

    def session(self, devices: DeviceList | None, **options: Any) -> Session:
        """Return a new session in which the model's variables have their values."""
        if isinstance(devices, list) and all(isinstance(x, str) for x in devices):
            devices = ",".join(devices) or None  # One `--device` may hold several queries.
        session = Session(graph=self.model.graph, devices=devices, **options)
        self.model.restore(session)
        return session

    def name_in_file(self, tensor: Tensor) -> str:
        """Return the name by which another engine knows `tensor`."""
        ends = self.model.inputs | self.model.outputs if self.model.onnx else {}
        return next((name for name, end in ends.items() if end is tensor), tensor._shown_name)

    def feeds_by_name(self) -> dict[str, NDArray]:
        """Return the feeds as another engine takes them: by name, and in the inputs' dtypes."""
        return {
            self.name_in_file(x): fed_value(x, value).numpy() for x, value in self.feeds.items()
        }

    def draw_missing(self, chosen: Shapes, seed: int) -> None:
        """Give random values to the inputs that the fetches need and that are not fed."""
        require(seed >= 0, "the seed must not be negative")
        declared = self.model.named_shapes()
        given, sizes = _shapes_and_sizes(self.model, chosen)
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
                self.feeds[tensor] = _random(generator, tensor, shape, self.ranges.get(tensor))
                self.drawn[name] = list(shape)


def request(
    path: str,
    signature: str | None,
    feeds: Feeds | None,
    fetches: Sequence[str] | None,
    keep_devices: bool = False,
    checkpoint: str | None = None,
    ranges: Ranges | None = None,
) -> Request:
    """Open the model, and read the arrays to feed."""
    named: list[tuple[str, Any]] = []
    if is_reproducer(path):
        stored = read_reproducer(path)
        path, named, fetches = (
            stored.graph_file,
            [*stored.inputs.items()],
            fetches or stored.outputs,
        )
    model = open_model(path, signature, keep_devices, checkpoint)
    if isinstance(feeds, Mapping):
        for name, value in feeds.items():
            named += _read(name, value) if isinstance(value, str | os.PathLike) else [(name, value)]
    else:
        named += [pair for option in feeds or () for pair in _read(*_name_and_file(option))]
    wanted = {name: _tensor(model, name, model.outputs) for name in fetches or model.outputs}
    require(wanted, f"{path} has no outputs; name one with --fetch")
    bounds = {_tensor(model, name, model.inputs): pair for name, pair in (ranges or {}).items()}
    for low, high in bounds.values():
        require(low <= high and math.isfinite(high - low), f"{low:g},{high:g} is not a range")
    fed = {}
    for name, value in named:
        tensor = _tensor(model, name, model.inputs)
        is_file = isinstance(value, str)
        fed[tensor] = (
            image_feed(value, tensor, bounds.get(tensor)) if is_file else np.asarray(value)
        )
    return Request(path, model, wanted, fed, bounds)


def require_trained(model: Model, fetches: Iterable[Tensor], fed: Iterable[Tensor] = ()) -> None:
    """Refuse fetches that depend on a variable to which no checkpoint gives a value."""
    if model.checkpoint is None:
        steps = prune([*fed], [*fetches]).steps
        if variable := next((step.origin for step in steps if step.op._is_variable), None):
            raise InvalidValueError(
                f"the model holds no trained value for the variable '{variable.name}'. "
                "Give --checkpoint, or --untrained to use the initial values"
            )


def _name_and_file(option: str) -> tuple[str, str]:
    """Split `NAME=FILE`. A plain `FILE`, which may hold "=" itself, has the name ""."""
    name, _, file = option.partition("=")
    is_plain = not file or is_address(option) or os.path.exists(option)  # noqa: PTH110
    return ("", option) if is_plain else (name, file)


def _read(name: str, path: str | os.PathLike[str]) -> Iterator[tuple[str, NDArray | str]]:
    """Yield each array of a file after the name of its input. An image is left as its path."""
    file = os.fspath(path)
    if is_image(file):
        yield name, file
        return
    stored = arrays.read_arrays(file)
    if not name:
        yield from stored.items()
        return
    require(len(stored) == 1 or name in stored, f"{file} has no array named '{name}'")
    yield name, stored[name] if name in stored else next(iter(stored.values()))


def _shapes_and_sizes(
    model: Model, chosen: Shapes
) -> tuple[dict[Tensor, tuple[int, ...]], dict[str, int]]:
    """Sort `chosen` into the shapes of inputs and the sizes of named dimensions."""
    dimensions = {dim for shape in model.named_shapes().values() for dim in shape}
    given, sizes = {}, {}
    for name, value in chosen.items():
        shape = tuple(map(int, np.atleast_1d(value)))
        require(min(shape, default=0) >= 0, f"{list(shape)} is not a shape")
        if name in dimensions and name not in model.inputs:
            require(len(shape) == 1, f"the dimension '{name}' takes one size, not {list(shape)}")
            sizes[name] = shape[0]
        else:
            given[_tensor(model, name, model.inputs)] = shape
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


def _random(
    generator: np.random.Generator,
    tensor: Tensor,
    shape: tuple[int, ...],
    bounds: tuple[float, float] | None,
) -> NDArray:
    """Wide integers are 0 or 1, as they may be indices. A lone flag, as `is_training`, is off."""
    dtype = tensor.spec.dtype
    require(is_numeric(dtype), f"cannot make up a {tensor.dtype.name} for {tensor.op.label}")
    what = f"the size in bytes of {tensor.op.label}, of shape {shapes.show(shape)},"
    limits.check(dtype.itemsize * int(np.prod(shape, dtype=object)), limits.CONSTANT_BYTES, what)
    if bounds and is_float(dtype):
        return np.asarray(generator.uniform(*bounds, shape), dtype)
    if bounds:
        try:
            low, high = math.ceil(bounds[0]), math.floor(bounds[1])
            return np.asarray(generator.integers(low, high, shape, dtype, endpoint=True))
        except (ValueError, TypeError):
            raise InvalidValueError(
                f"the range {bounds[0]:g},{bounds[1]:g} does not suit {tensor.op.label}, "
                f"which holds {tensor.dtype.name}"
            ) from None
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape), dtype)
    if not is_bool(dtype) and dtype.itemsize == 1:
        return np.asarray(generator.integers(256, size=shape)).astype(dtype)
    return np.asarray(generator.integers(2 if shape else 1, size=shape), dtype)
