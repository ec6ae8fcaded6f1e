"""The ONNX nodes for each program op.

ONNX leaves open what some values give, such as a zero divisor, an index out of range or a NaN among
maxima. The program ops do not, so their translations handle those values themselves. A translation
declines a node by raising `UnimplementedError`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorspan.backend import Node, is_bool, is_float, is_integer
from tensorspan.errors import UnimplementedError

TO_NCHW, TO_NHWC, TO_OIHW = [0, 3, 1, 2], [0, 2, 3, 1], [3, 2, 0, 1]


class Graph:
    """The nodes and the small constants of an ONNX graph that is being built."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        """Add a constant, and return its name."""
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        """Convert `x` to a numpy dtype."""
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


# A translation takes the graph, the node and the names of its operands, and names the result.
Translation = Callable[..., str]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*ops: str) -> Callable[[Translation], Translation]:
    """Return a decorator that enters a function in `TRANSLATIONS` for `ops`."""

    def enter(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(ops, translation))
        return translation

    return enter


def require_floats(node: Node, reason: str) -> None:
    """Decline the node unless its result is a float."""
    if not is_float(node.output.dtype):
        raise UnimplementedError(reason)


# These ops mean the same in ONNX, and their attributes have the same names.
CAPITALISED = "neg abs exp log sqrt tan asin acos atan sinh cosh asinh acosh atanh erf"
CAPITALISED += " floor ceil add sub mul equal less concat softmax"
ALIKE = {op: op.capitalize() for op in CAPITALISED.split()} | {
    "copy": "Identity",
    "rint": "Round",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "is_nan": "IsNaN",
    "is_inf": "IsInf",
    "matmul": "MatMul",
}


@translates(*ALIKE)
def _alike(g: Graph, node: Node, *operands: str) -> str:
    return g(ALIKE[node.op], *operands, **node.attrs)


@translates("rsqrt")
def _rsqrt(g: Graph, node: Node, x: str) -> str:
    return g("Reciprocal", g("Sqrt", x))


@translates("sin", "cos")
def _wave(g: Graph, node: Node, x: str) -> str:
    if node.output.dtype == np.float64:
        raise UnimplementedError("its float64 sine and cosine lose digits near their zeros")
    return g(node.op.capitalize(), x)


@translates("tanh")
def _tanh(g: Graph, node: Node, x: str) -> str:
    # Its approximation loses digits near the smallest floats, where tanh(x) is simply x.
    is_tiny = g("Less", g("Abs", x), g.constant(1e-30, node.output.dtype))
    return g("Where", is_tiny, x, g("Tanh", x))


@translates("not_equal")
def _not_equal(g: Graph, node: Node, x: str, y: str) -> str:
    return g("Not", g("Equal", x, y))


@translates("pow")
def _pow(g: Graph, node: Node, x: str, y: str) -> str:
    require_floats(node, "its integer powers do not wrap")
    return g("Pow", x, y)


@translates("div", "rem")
def _divide(g: Graph, node: Node, x: str, y: str) -> str:
    dtype = node.output.dtype
    if is_float(dtype):
        return g("Div", x, y) if node.op == "div" else g("Mod", x, y, fmod=1)
    # The divisors 0 and -1 can trap, so 1 stands in for both. Multiplying by them is right instead.
    one, is_odd = g.constant(1, dtype), g("Equal", y, g.constant(0, dtype))
    if np.iinfo(dtype).min < 0:
        is_odd = g("Or", is_odd, g("Equal", y, g.constant(-1, dtype)))
    divisor = g("Where", is_odd, one, y)
    quotient = g("Div", x, divisor)
    if node.op == "div":
        return g("Mul", quotient, g("Where", is_odd, y, one))
    return g("Sub", x, g("Mul", quotient, divisor))


@translates("bit_not", "bit_and", "bit_or", "bit_xor")
def _bits(g: Graph, node: Node, *operands: str) -> str:
    logical = node.op.removeprefix("bit_").capitalize()
    return g(logical if is_bool(node.output.dtype) else f"Bitwise{logical}", *operands)


@translates("select")
def _select(g: Graph, node: Node, condition: str, x: str, y: str) -> str:
    if is_bool(node.output.dtype):
        return g("Or", g("And", condition, x), g("And", g("Not", condition), y))
    return g("Where", condition, x, y)


@translates("cast")
def _cast(g: Graph, node: Node, x: str) -> str:
    source, target = node.inputs[0].dtype, node.output.dtype
    if not (is_float(source) and is_integer(target)):
        return g.cast(x, target)
    # A float saturates, and NaN becomes 0. float64 holds both bounds, which are powers of two.
    x, limits = g.cast(x, np.float64), np.iinfo(target)
    is_high = g("GreaterOrEqual", x, g.constant(float(limits.max + 1), np.float64))
    inside = g("Where", g("Or", is_high, g("IsNaN", x)), g.constant(0, np.float64), x)
    whole = g.cast(g("Max", inside, g.constant(limits.min, np.float64)), np.int64)
    return g.cast(g("Where", is_high, g.constant(limits.max), whole), target)


@translates("full")
def _full(g: Graph, node: Node) -> str:
    value = numpy_helper.from_array(np.array([node.attrs["value"]], node.output.dtype))
    return g("ConstantOfShape", g.constant(node.output.shape), value=value)


@translates("iota")
def _iota(g: Graph, node: Node) -> str:
    return g("Range", *(g.constant(n, node.output.dtype) for n in (0, node.attrs["size"], 1)))


@translates("reshape", "broadcast")
def _to_shape(g: Graph, node: Node, x: str) -> str:
    return g("Reshape" if node.op == "reshape" else "Expand", x, g.constant(node.output.shape))


@translates("transpose")
def _transpose(g: Graph, node: Node, x: str) -> str:
    return g("Transpose", x, perm=node.attrs["axes"])


@translates("slice")
def _slice(g: Graph, node: Node, x: str) -> str:
    starts, steps = np.array(node.attrs["starts"]), np.array(node.attrs["steps"])
    ends = starts + steps * node.output.shape
    ends[ends < 0] = np.iinfo(np.int64).min  # ONNX would count a small negative end from the back.
    return g("Slice", x, *map(g.constant, (starts, ends, range(len(starts)), steps)))


@translates("pad")
def _pad(g: Graph, node: Node, x: str, filler: str) -> str:
    if any(node.attrs["between"]) or not node.inputs[0].size:
        raise UnimplementedError("it pads only around elements")
    return g("Pad", x, g.constant(node.attrs["before"] + node.attrs["after"]), filler)


@translates("gather")
def _gather(g: Graph, node: Node, x: str, indices: str) -> str:
    axis, dtype = node.attrs["axis"], node.inputs[1].dtype
    bounds = (g.constant(n, dtype) for n in (0, node.inputs[0].shape[axis] - 1))
    return g("Gather", x, g("Clip", indices, *bounds), axis=axis)


@translates("reduce_sum", "reduce_prod")
def _total(g: Graph, node: Node, x: str) -> str:
    require_floats(node, "its integer sums and products do not wrap")
    op_type = "ReduceSum" if node.op == "reduce_sum" else "ReduceProd"
    return g(op_type, x, g.constant(node.attrs["axes"]))


@translates("cumsum")
def _cumsum(g: Graph, node: Node, x: str) -> str:
    return g("CumSum", x, g.constant(node.attrs["axis"]))


def _any(g: Graph, flags: str, axes: str) -> str:
    """Reduce bools with "or"."""
    return g.cast(g("ReduceMax", g.cast(flags, np.uint8), axes), bool)


@translates("reduce_max", "reduce_min")
def _extreme(g: Graph, node: Node, x: str) -> str:
    op_type = "ReduceMax" if node.op == "reduce_max" else "ReduceMin"
    dtype, axes = node.output.dtype, g.constant(node.attrs["axes"])
    if is_bool(dtype):
        return g.cast(g(op_type, g.cast(x, np.uint8), axes), bool)
    extreme = g(op_type, x, axes)
    if not is_float(dtype):
        return extreme
    return g("Where", _any(g, g("IsNaN", x), axes), g.constant(math.nan, dtype), extreme)


@translates("argmax", "argmin")
def _position(g: Graph, node: Node, x: str) -> str:
    axis = node.attrs["axis"]
    position = g("ArgMax" if node.op == "argmax" else "ArgMin", x, axis=axis)
    if not is_float(node.inputs[0].dtype):
        return position
    is_nan = g("IsNaN", x)
    first_nan = g("ArgMax", g.cast(is_nan, np.int32), axis=axis)
    return g("Where", _any(g, is_nan, g.constant([axis])), first_nan, position)


# ONNX has channels first. onnxruntime cancels the transposes between one layer and the next.


@translates("conv2d")
def _conv2d(g: Graph, node: Node, x: str, filters: str) -> str:
    (top, bottom), (left, right) = node.attrs["padding"]
    operands = g("Transpose", x, perm=TO_NCHW), g("Transpose", filters, perm=TO_OIHW)
    result = g("Conv", *operands, pads=[top, left, bottom, right], **_geometry(node))
    return g("Transpose", result, perm=TO_NHWC)


@translates("conv2d_input_grad")
def _conv2d_input_grad(g: Graph, node: Node, grad: str, filters: str) -> str:
    operands = g("Transpose", grad, perm=TO_NCHW), g("Transpose", filters, perm=TO_OIHW)
    covered = g("Transpose", g("ConvTranspose", *operands, **_geometry(node)), perm=TO_NHWC)
    # That is the part of the padded image which the windows cover. The rest has no gradient.
    (top, bottom), (left, right) = node.attrs["padding"]
    counts, window = np.array(node.inputs[0].shape[1:3]), np.array(node.inputs[1].shape[:2])
    extent = (counts - 1) * node.attrs["strides"] + (window - 1) * node.attrs["dilations"] + 1
    ends = np.add(node.attrs["size"], (top, left))
    uncovered = np.add(ends, (bottom, right)) - extent
    padded = g("Pad", covered, g.constant([0, 0, 0, 0, 0, *uncovered, 0]))
    return g("Slice", padded, *map(g.constant, ([top, left], ends, [1, 2])))


def _geometry(node: Node) -> dict[str, Any]:
    attrs = node.attrs
    return {"strides": attrs["strides"], "dilations": attrs["dilations"], "group": attrs["groups"]}


@translates("max_pool", "sum_pool")
def _pool(g: Graph, node: Node, x: str) -> str:
    require_floats(node, "it pools only floats")
    dtype, window = node.output.dtype, node.attrs["window"]
    (top, bottom), (left, right) = node.attrs["padding"]
    widths = g.constant([0, 0, top, left, 0, 0, bottom, right])

    def pooled(op_type: str, image: str, filler: float) -> str:
        padded = g("Pad", g("Transpose", image, perm=TO_NCHW), widths, g.constant(filler, dtype))
        result = g(op_type, padded, kernel_shape=window, strides=node.attrs["strides"])
        return g("Transpose", result, perm=TO_NHWC)

    if node.op == "sum_pool":
        return g("Mul", pooled("AveragePool", x, 0), g.constant(math.prod(window), dtype))

    def anywhere(flags: str) -> str:
        return g.cast(pooled("MaxPool", g.cast(flags, dtype), 0), bool)

    # MaxPool passes over NaN, and gives the lowest finite number for a window of -inf.
    lowest, nan = g.constant(-math.inf, dtype), g.constant(math.nan, dtype)
    largest = g("Where", anywhere(g("Greater", x, lowest)), pooled("MaxPool", x, -math.inf), lowest)
    return g("Where", anywhere(g("IsNaN", x)), nan, largest)
