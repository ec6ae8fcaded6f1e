"""The base classes of graph ops. One subclass holds everything about one op."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, dataclass_transform

import numpy as np

from tensorspan._engine.graph import limits
from tensorspan._engine.graph.signature import Signature, parse
from tensorspan._engine.graph.upward import upward
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import SHORT, UNKNOWN, NotKnown, Spec, partly_known
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray, NumpyDType
from tensorspan.errors import InvalidTypeError, NoGradientError, UnimplementedError

if TYPE_CHECKING:
    from tensorspan._engine.graph.function import Function
    from tensorspan._engine.graph.operation import Operation
    from tensorspan._engine.graph.tensor import IndexedSlices, Tensor

Gradient: TypeAlias = "Tensor | IndexedSlices | None"

# The dtype with which a variable that has no value yet reaches an op that `_accepts_unset`.
UNSET: NumpyDType = np.dtype("V1")


# Not a real dataclass: making several hundred of those would double the time to import.
@dataclass_transform(kw_only_default=True, eq_default=False)
class Op:
    """A graph op with its attributes, which a subclass declares as annotated fields.

    The class is named after the op's type. Calling an instance adds it to the graph:
    `Cumsum(reverse=True)(x, axis, name="tails")`. Rules get one argument for each input.
    """

    signature: ClassVar[str]
    """The dtype rule; see `graph.signature`."""
    differentiable: ClassVar[bool] = True
    """False where the gradient is zero or has no meaning, so that none flows through."""
    takes_raw_gradients: ClassVar[bool] = False
    """`gradient` takes None and `IndexedSlices` as they are, not as zeros and dense tensors."""

    _is_back_edge: ClassVar[bool] = False
    """Its output closes a Switch/Merge loop, so its consumers come before it."""

    _leaves_loop: ClassVar[bool] = False
    """Its output is a result of a Switch/Merge loop."""

    _is_variable: ClassVar[bool] = False
    """Its output stands for a variable. An op that consumes that gets the variable's value."""
    _forwards_variable: ClassVar[bool] = False
    """Given a resource handle, or as a ref variable's `/read`, its output is that variable too."""
    updates: ClassVar[int] = 0
    """How many leading inputs are variables that it writes. `lower` returns their new values in
    place of outputs; the op's own output, if it has one, is the first of those variables."""
    _accepts_unset: ClassVar[bool] = False
    """Its first input may be a variable without a value, whose dtype is then `UNSET`."""
    has_state: ClassVar[bool] = False
    """It keeps a hidden variable, which starts as `initial_state()`. `lower` gets the state as a
    last operand, and returns the next state as a last result."""

    inert_attributes: ClassVar[frozenset[str]] = frozenset()
    """The attributes that TensorFlow's op has and this class leaves out, because they cannot
    change the answer: hints about speed, and dtypes or counts that follow from the inputs. The
    variables of `signature` need not be listed."""

    _attribute_types: ClassVar[dict[str, str]] = {}
    """Each attribute's annotation, as text."""

    def __init_subclass__(cls) -> None:
        cls._attribute_types = {
            name: text
            for base in reversed(cls.__mro__)
            if base is not Op
            for name, annotation in inspect.get_annotations(base).items()
            for text in [annotation if isinstance(annotation, str) else _spelling(annotation)]
            if "ClassVar" not in text
        }

    def __init__(self, **attrs: Any) -> None:
        for name in attrs.keys() - self._attribute_types.keys():
            raise InvalidTypeError(f"{self.type_name} has no attribute '{name}'")
        vars(self).update(attrs)
        for name in self._attribute_types:
            if not hasattr(self, name):
                raise InvalidTypeError(f"{self.type_name} needs the attribute '{name}'")

    @classmethod
    def knows_attribute(cls, name: str) -> bool:
        """Whether a node of this op may carry the attribute without any of its meaning being lost.

        A name that starts with an underscore is a note to TensorFlow's runtime, on any op.
        """
        signature = parse(cls.signature)
        return (
            name.startswith("_")
            or name in cls._attribute_types
            or name in cls.inert_attributes
            or any(name in (p.type, p.count) for p in signature.inputs + signature.outputs)
        )

    def __call__(self, *inputs: Any, name: str | None = None) -> Tensor:
        """Add the op to the graph, and return its first output."""
        return self.apply(*inputs, name=name).outputs[0]

    def apply(self, *inputs: Any, name: str | None = None) -> Operation:
        """Add the op to the graph. An input that is not a tensor becomes a constant."""
        return upward.apply(self, inputs, name)

    @property
    def type_name(self) -> str:
        """The op's type in graph files, such as "MatMul". It is the name of the class."""
        return type(self).__name__

    @property
    def attrs(self) -> dict[str, Any]:
        """The op's attributes, by name."""
        return {name: getattr(self, name) for name in self._attribute_types}

    @property
    def _parsed_signature(self) -> Signature:
        return parse(self.signature)

    @property
    def _bodies(self) -> tuple[Function, ...]:
        """The sub-graphs that it runs. Each one's inputs are the op's last inputs."""
        return ()

    def _carried_to(self, result: int, outputs: int) -> int | None:
        """For a loop with this many outputs: the input that a result of its body replaces."""
        return None

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        """Return the dtype of each output, given those of the inputs, by applying `signature`."""
        if not self._attribute_types:
            return [*_plain_output_dtypes(self.signature, *inputs)]
        signature = self._parsed_signature
        return [dtype for _, dtype in signature.results(signature.bind(self.attrs, inputs))]

    def infer(self, *operands: Any, **_: Any) -> Shape | list[Shape]:
        """The shape rule: from a `Spec` for each input, the shape of the output, or a list of them.

        It runs when the op is added and again on concrete shapes, so `lower` need check nothing
        that it checks.
        """
        return None

    def fold(self, *values: Any, **_: Any) -> Any:
        """The value rule, for shape arithmetic: the output, or a list of them, from numpy arrays.

        It is asked only for short integer or bool outputs. Some elements may be `UNKNOWN`.
        Returning None, or failing on an index or a division, leaves the work to `lower`.
        """
        return None

    def fold_specs(self, *operands: Any, **_: Any) -> Any:
        """Like `fold`, but take a `Spec` for each input.

        Override this in an op whose value follows from the shapes of its inputs alone.
        """
        if all(x.known is None for x in operands):
            return None
        if not all(x.is_short or (x.is_known and x.known.size <= SHORT) for x in operands):
            return None
        return self.fold(
            *(np.full(x.shape, np.array(UNKNOWN)) if x.known is None else x.known for x in operands)
        )

    def lower(self, *operands: Any, **_: Any) -> Array | Sequence[Array]:
        """Compute the op with program ops: take an `Array` per input, and return one per output."""
        raise UnimplementedError(f"{self.type_name} loads, but cannot run")

    def gradient(self, *args: Any, **_: Any) -> Gradient | Sequence[Gradient]:
        """Return the gradient of each input, given the gradient of each output.

        It is called as `gradient(operation, *output_gradients)`. Trailing inputs that have no
        gradient may be left out of the result.
        """
        raise NoGradientError(f"{self.type_name} has no gradient")

    def initial_state(self) -> NDArray:
        """Return the first value of the hidden variable of an op that sets `has_state`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{self.type_name}({', '.join(f'{k}={v!r}' for k, v in self.attrs.items())})"


@functools.lru_cache(1024)
def _plain_output_dtypes(text: str, *inputs: DType) -> tuple[DType, ...]:
    """The dtypes of the outputs of an op that has the signature `text`, and no attributes."""
    signature = parse(text)
    return tuple(dtype for _, dtype in signature.results(signature.bind({}, inputs)))


def _spelling(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def output_shapes(op: Op, operands: Sequence[Spec], count: int) -> list[Shape]:
    """Apply the op's shape rule, and return the shape of each of its `count` outputs."""
    inferred = op.infer(*operands)
    found = inferred if isinstance(inferred, list) else [inferred] * count
    for shape in found:
        if shape is not None and len(shape) > limits.RANK:
            limits.check(len(shape), limits.RANK, f"the rank of the result of {op.type_name}")
    return found


def fold_into(outputs: Sequence[Spec], op: Op, operands: Sequence[Spec]) -> None:
    """Record in `outputs` whatever the op's value rule can tell."""
    if not outputs or not all(output.is_short for output in outputs):
        return
    try:
        with np.errstate(divide="raise", invalid="raise", over="ignore"):
            folded = op.fold_specs(*operands)
            if folded is None:
                return
            values = folded if isinstance(folded, list) else [folded]
            known = [partly_known(v, x.dtype) for v, x in zip(values, outputs, strict=True)]
    except (NotKnown, ArithmeticError, IndexError):
        return
    for output, value in zip(outputs, known, strict=True):
        if value is not None:
            shapes.merge(output.shape, value.shape)
            output.known = value


class Held(Protocol):
    """A value in a run, wherever it is."""

    dtype: NumpyDType
    shape: tuple[int, ...]


class Host(Protocol):
    """What the session offers to a host step."""

    def read(self, value: Held) -> NDArray:
        """The value on the host. The array must not be changed."""

    def hold(self, array: NDArray) -> Held:
        """A value for an array. A list or other object goes in an array of dtype object."""

    def apply(self, op: Op, *operands: Held) -> Sequence[Held]:
        """Run one op on the devices, as part of this step. Its attributes must be hashable."""

    def call(self, body: int, operands: Sequence[Held]) -> Sequence[Held]:
        """Run one of the op's `_bodies`."""


class HostOp(Op):
    """An op that the session runs itself. What depends on it is planned once it has run."""

    calls_user_code: ClassVar[bool] = False
    """It calls a function of the user's, which may run the session again."""

    def run(self, *arrays: Any, **_: Any) -> NDArray | Sequence[NDArray]:
        """From a numpy array for each input, one for each output."""
        raise NotImplementedError

    def drive(self, host: Host, *operands: Any, **_: Any) -> Sequence[Held]:
        """`run`, for an op that leaves its operands on their devices."""
        arrays = [host.read(operand) for operand in operands]
        self.infer(*(Spec(array.dtype, array.shape, array) for array in arrays))
        results = self.run(*arrays)
        if isinstance(results, np.ndarray | np.generic):
            results = [results]
        return [host.hold(np.asarray(result)) for result in results]


class PureHostOp(HostOp):
    """A host op that only steers work or passes values on, and has no effect outside its run.

    The planner may drive it once for many runs. See `planner.lowering.unrolling`.
    """
