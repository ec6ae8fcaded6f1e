"""The steps that random graphs are made of."""

import math

import numpy as np

import tensorspan as ts
from tests.fuzz.graphs import KINDS, RULES, Rounded, rule, shape_of

__all__ = ["RULES"]

NOT_SCALAR = range(1, 6)


def nonzero(x):
    """For a divisor or an angle: the sign of a zero is free, and an integer zero is an error."""
    return ts.where_v2(ts.equal(x, 0), ts.ones_like(x), x)


@rule(10)
def arithmetic(g):
    x = g.take("number")
    function = g.choice([ts.add, ts.subtract, ts.multiply] * 2 + [ts.maximum, ts.minimum])
    return function(*g.sample([x, g.beside(x)], 2))


@rule(2)
def with_a_literal(g):
    x, function = g.take("number"), g.choice([ts.add, ts.subtract, ts.multiply, ts.maximum])
    return function(*g.sample([x, ts.constant(g.choice([0, 1, 2, 100]), x.dtype)], 2))


@rule(3)
def exact_function(g):
    functions = [ts.abs, ts.negative, ts.sign, ts.square, ts.floor, ts.ceil, ts.round, ts.nn.relu]
    return g.choice([*functions, ts.nn.relu6, ts.is_nan, ts.is_finite, ts.identity])(
        g.take("float")
    )


@rule(4)
def rounded_function(g):
    names = """exp expm1 log log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    erf erfc sigmoid"""
    return Rounded(getattr(ts, g.choice(names.split()))(g.take("float")), 16)


@rule(2)
def quotient(g):
    x = g.take("float")
    y = nonzero(g.beside(x))
    result = g.choice([lambda: x / y, lambda: ts.atan2(nonzero(x), y), lambda: ts.rsqrt(y)])()
    return Rounded(result, 16)


@rule(2)
def integer_division(g):
    x = g.take("integer")
    return g.choice([ts.floordiv, ts.floormod, ts.truncatediv])(x, nonzero(g.beside(x)))


@rule(2)
def bits(g):
    x, names = g.take("integer"), "bitwise_and bitwise_or bitwise_xor left_shift right_shift"
    return getattr(ts.bitwise, g.choice(names.split()))(x, g.beside(x))


@rule(3)
def comparison(g):
    x = g.take("number")
    compare = g.choice([ts.less, ts.less_equal, ts.greater, ts.equal, ts.not_equal])
    condition = compare(x, g.beside(x))
    return condition if g.chance(0.3) else ts.where_v2(condition, *g.sample([x, g.beside(x)], 2))


@rule(1)
def logic(g):
    x = g.take("bool")
    if g.chance(0.3):
        return g.choice([ts.reduce_all, ts.reduce_any])(x, g.axes(x))
    return g.choice([ts.logical_and, ts.logical_or, ts.logical_xor])(~x, g.beside(x))


@rule(3)
def cast(g):
    x, dtype = g.take(), g.choice(KINDS["any"])
    result = ts.cast(x, dtype)
    return Rounded(result, 1) if (x.dtype.name, dtype) == ("float64", "float16") else result


@rule(1)
def add_n(g):
    x = g.take("number")
    return ts.add_n([x, *(ts.broadcast_to(g.beside(x), shape_of(x)) for _ in range(3))])


@rule(4)
def reshape(g):
    x = g.take(empty=False)
    shape, left = [], x.shape.num_elements()
    for _ in range(g.randrange(4)):
        shape.append(g.choice([n for n in range(1, left + 1) if left % n == 0]))
        left //= shape[-1]
    return g.moved(x, ts.reshape(x, g.sample([*shape, -1], len(shape) + 1)))


@rule(4)
def transpose(g):
    x = g.take(rank=range(2, 6))
    return g.moved(x, ts.transpose(x, g.sample(range(x.shape.ndims), x.shape.ndims)))


@rule(4)
def sliced(g):
    def some(size):
        if size and g.chance(0.1):
            return g.randrange(-size, size)
        start, stop = sorted(g.sample(range(size + 1), 2)) if size else (0, 0)
        step = g.choice([1, 1, 2, 3])
        return g.choice([slice(None), slice(start, stop, step), slice(stop, None, -step)])

    x = g.take(rank=NOT_SCALAR)
    return g.moved(x, x[tuple(map(some, shape_of(x)))])


@rule(1)
def slice_at_a_fed_offset(g):
    x = g.take(rank=NOT_SCALAR, empty=False)
    return g.moved(x, x[g.indices(shape_of(x)[0], [])])


@rule(2)
def repeated(g):
    x = g.take(rank=range(5))
    if g.chance(0.5):
        return g.moved(x, ts.broadcast_to(x, [g.randint(1, 3), *shape_of(x)]))
    return g.moved(x, ts.tile(x, np.int32([g.choice([1, 1, 2]) for _ in shape_of(x)])))


@rule(3)
def joined(g):
    x = g.take(rank=range(1, 5))
    parts = [x, *(ts.broadcast_to(g.beside(x), shape_of(x)) for _ in range(g.randint(1, 2)))]
    return g.choice([ts.concat, ts.stack])(g.sample(parts, len(parts)), g.axis(x))


@rule(2)
def padded(g):
    x = g.take(rank=range(1, 5), empty=False)
    mode = g.choice(["CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC"])
    limits = [2 if mode == "CONSTANT" else min(2, size - 1) for size in shape_of(x)]
    return g.moved(x, ts.pad(x, [[g.randint(0, n), g.randint(0, n) // 2] for n in limits], mode))


@rule(1)
def reordered(g):
    x = g.take(rank=NOT_SCALAR)
    axis = g.axis(x)
    return g.moved(
        x, ts.reverse(x, [axis]) if g.chance(0.5) else ts.roll(x, g.randint(-5, 5), axis)
    )


@rule(2)
def gather(g):
    x = g.take(rank=range(1, 5), empty=False)
    axis = g.axis(x)
    at = g.indices(shape_of(x)[axis], g.shape(g.randrange(3), 6))
    return g.moved(x, ts.gather(x, at, axis=axis))


@rule(2)
def scatter(g):
    x, count = g.whole(g.take("number", NOT_SCALAR)), g.randint(1, 5)
    at = g.indices(count, shape_of(x)[:1])
    if g.chance(0.5):
        return g.choice([ts.unsorted_segment_sum, ts.unsorted_segment_max])(x, at, count)
    table = g.input(x.dtype.name, [count, *shape_of(x)[1:]], whole=True)
    return g.choice([ts.tensor_scatter_nd_update, ts.tensor_scatter_nd_add])(table, at[:, None], x)


@rule(6)
def reduction(g):
    x, function = g.take("number"), g.choice([ts.reduce_sum] * 2 + [ts.reduce_max, ts.reduce_min])
    if function is ts.reduce_sum:
        x = g.whole(x)
    return function(x, g.axes(x), keepdims=g.chance(0.5))


@rule(2)
def mean(g):
    x = ts.clip_by_value(g.take("float"), -4, 4)
    return Rounded(ts.reduce_mean(x, g.axes(x), keepdims=g.chance(0.5)), 64, scale=4)


@rule(1)
def product(g):
    x = g.take("number", NOT_SCALAR)
    x = ts.sign(x) if x.dtype.is_floating else x
    return g.choice([ts.reduce_prod, ts.cumprod])(x, g.axis(x))


@rule(2)
def cumsum(g):
    x = g.whole(g.take("number", NOT_SCALAR))
    return ts.cumsum(x, g.axis(x), exclusive=g.chance(0.3), reverse=g.chance(0.3))


@rule(3)
def ordering(g):
    x = g.take("number", NOT_SCALAR, empty=False)
    if g.chance(0.3):
        return g.choice(ts.nn.top_k(x, g.randint(1, shape_of(x)[-1])))
    return g.choice([ts.argmax, ts.argmin])(x, g.axis(x))


@rule(6)
def matmul(g):
    x = g.whole(g.take("number", range(2, 5)))
    flips = g.chance(0.3), g.chance(0.3)
    *batch, rows, depth = shape_of(x)
    depth = rows if flips[0] else depth
    columns = g.shape(1, max(1, min(65, 4000 // max(1, math.prod(shape_of(x)) // max(depth, 1)))))
    matrix = [*columns, depth] if flips[1] else [depth, *columns]
    y = g.input(x.dtype.name, batch[g.randint(0, len(batch)) :] + matrix, whole=True)
    return ts.matmul(x, y, *flips)


@rule(1)
def gram_matrix(g):
    x = g.whole(g.take("number", 2))
    rows, columns = shape_of(x)
    return ts.matmul(x, x, rows > columns, rows <= columns)


def on_windows(g, x):
    """A convolution or a pooling of the image."""
    _, *size, channels = shape_of(x)
    window = [g.randint(1, min(n, 3)) for n in size]
    stride, padding = g.choice([1, 1, 2]), g.choice(["SAME", "VALID"])
    strides, kind = [1, stride, stride, 1], g.choice(["dense", "dense", "depthwise", "pool"])
    if kind == "pool":
        return ts.nn.max_pool(x, [1, *window, 1], strides, padding)
    outputs = g.choice([1, 2, 3, 8, 17] if kind == "dense" else [1, 1, 2])
    filters = g.input(x.dtype.name, [*window, channels, outputs], whole=True)
    if kind == "depthwise":
        return ts.nn.depthwise_conv2d(x, filters, strides, padding)
    gap = 2 if stride == 1 and padding == "SAME" and g.chance(0.3) else 1
    return ts.nn.conv2d(x, filters, strides, padding, dilations=[1, gap, gap, 1])


def image(g):
    x = g.whole(g.take("float", 4, empty=False))
    return x if x.shape.num_elements() <= 600 else x[:2, :7, :7, :6]


@rule(4)
def convolution(g):
    y = on_windows(g, image(g))
    if g.chance(0.5):
        y = ts.nn.relu(ts.nn.bias_add(y, g.input(y.dtype.name, shape_of(y)[-1:])))
    return y


@rule(2)
def convolution_gradient(g):
    # Whether a NaN meets the zeros between strides or around the image is left to the device.
    x = image(g)
    x = ts.where_v2(ts.is_nan(x), ts.zeros_like(x), x)
    y = on_windows(g, x)
    slope = g.input(y.dtype.name, shape_of(y), whole=True)
    return ts.gradients(y, g.choice([x for x in y.op.inputs if x.dtype == y.dtype]), slope)[0]


@rule(1)
def average_pool(g):
    x = image(g)
    window = [1, *(g.randint(1, min(n, 3)) for n in shape_of(x)[1:3]), 1]
    return Rounded(ts.nn.avg_pool(x, window, g.choice([1, 2]), g.choice(["SAME", "VALID"])), 4)


@rule(1)
def resize(g):
    x, size = ts.cast(image(g), ts.float32)[:2, :, :, :4], [g.randint(1, 9), g.randint(1, 9)]
    if g.chance(0.3):
        return ts.image.resize_nearest_neighbor(x, size)
    return Rounded(ts.image.resize_bilinear(x, size, half_pixel_centers=g.chance(0.5)), 32, 3)


def moderate(g, rank=None):
    """Operands on which a chain of float32 ops loses little accuracy."""
    return ts.clip_by_value(ts.cast(g.take("float", rank, empty=False), ts.float32), -4, 4)


@rule(3)
def softmax(g):
    x = moderate(g, NOT_SCALAR)
    axis = g.choice([-1, g.axis(x)])
    if g.chance(0.5):
        return Rounded(ts.nn.softmax(x, axis), 128)
    return Rounded(g.choice([ts.nn.log_softmax, ts.reduce_logsumexp])(x, axis), 64, scale=8)


@rule(2)
def layer_norm(g):
    x = moderate(g, NOT_SCALAR)
    mean, variance = ts.nn.moments(x, [g.choice([-1, g.axis(x)])], keepdims=True)
    return Rounded((x - mean) * ts.rsqrt(variance + 0.5), 128, scale=8)


@rule(2)
def activation(g):
    def gelu(x):
        return 0.5 * x * (1 + ts.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

    x = moderate(g)
    y = g.choice([gelu, ts.nn.swish, ts.nn.softplus, ts.nn.elu, ts.nn.softsign])(x)
    return Rounded(ts.gradients(y, x)[0] if g.chance(0.3) else y, 64, scale=4)
