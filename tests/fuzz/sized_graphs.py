"""Builds random graphs whose inputs take any size, with steps that compute from shapes.

The shapes of a graph's inputs follow from two numbers. A graph need not be valid for all of them:
where it is not, the error is its result.
"""

import numpy as np

import tensorspan as ts
from tests.fuzz import rules
from tests.fuzz.graphs import KINDS, Builder, Rounded, shape_of
from tests.fuzz.rules import NOT_SCALAR

FIRST = [lambda a, b: a] * 3 + [lambda a, b: a + 1, lambda a, b: 2 * a, lambda a, b: a + b]
SECOND = [lambda a, b: b] * 3 + [lambda a, b: 3, lambda a, b: min(a, 9)]
# These steps never look at a size.
SHARED = """arithmetic with_a_literal exact_function rounded_function quotient integer_division
comparison logic cast transpose reordered reduction mean product cumsum softmax layer_norm"""
RULES = [rule for rule in rules.RULES if rule.__name__ in SHARED.split()]


def rule(weight):
    def register(function):
        RULES.extend([function] * weight)
        return function

    return register


class SizedBuilder(Builder):
    def __init__(self, seeds, places=()):
        self._varying = {}
        super().__init__(seeds, RULES, places)

    def feeds_at(self, *sizes):
        return self.feeds | {x: feed(*sizes) for x, feed in self._varying.items()}

    def axes_that_vary(self, rank):
        """For each axis of a new input, its size or a function that gives it."""
        fixed = [self.choice([1, 2, 3, 4]) for _ in range(rank)]
        return self.sample([self.choice(FIRST), self.choice(SECOND), *fixed][:rank], rank)

    def varying_input(self, dtype, axes):
        x, salt = ts.placeholder(dtype, [None if callable(n) else n for n in axes]), self.random()

        def feed(*sizes):
            shape = [n(*sizes) if callable(n) else n for n in axes]
            draw = np.random.default_rng([int(salt * 2**32), *sizes])
            return draw.integers(0 if dtype[0] in "ub" else -3, 4, shape).astype(dtype)

        self._varying[x] = feed
        return self.mark_whole(x)

    def length(self):
        """A fed scalar that is a size."""
        x, formula = ts.placeholder(ts.int32, []), self.choice(SECOND)
        self._varying[x] = formula
        return x

    def take(self, kind="any", rank=None, empty=True):
        ranks = range(1, 5) if rank is None else [rank] if isinstance(rank, int) else rank
        fitting = [
            x for x in self.tensors if x.dtype.name in KINDS[kind] and x.shape.ndims in ranks
        ]
        if not fitting or self.chance(0.07):
            axes = self.axes_that_vary(min(self.choice(ranks), 4))
            self.tensors.append(self.varying_input(self.choice(KINDS[kind]), axes))
            return self._use(self.tensors[-1])
        return self._use(fitting[-1] if self.chance(0.7) else self.choice(fitting))

    def beside(self, x):
        trailing = sizes_of(x)[self.randint(0, x.shape.ndims) :]
        return self.filled(x.dtype.name, [1 if self.chance(0.3) else n for n in trailing])

    def filled(self, dtype, sizes):
        """Whole numbers in a shape that the graph computes."""
        count = ts.reduce_prod(ts.stack([1, *sizes]))
        items = ts.gather(self.input(dtype, [13], whole=True), ts.range(count) % 13)
        return self.mark_whole(ts.reshape(items, ts.stack(sizes) if sizes else []))

    def near(self, size):
        """A number from 0 to `size`."""
        return self.choice(
            [
                lambda: size // 2,
                lambda: size - size // 3,
                lambda: ts.maximum(size - 1, 0),
                lambda: ts.minimum(size, self.randint(1, 6)),
                lambda: size % 4,
                lambda: ts.minimum(size, self.length()),
            ]
        )()


def sizes_of(x):
    """Each axis's size: an int where the graph knows it, and else a tensor."""
    return [ts.shape(x)[i] if n is None else n for i, n in enumerate(shape_of(x))]


@rule(4)
def two_inputs(g):
    """The second input's axes mostly equal the first's, but at some sizes they broadcast."""
    dtype, axes = g.choice(KINDS["number"]), g.axes_that_vary(g.randint(1, 3))
    others = [
        (lambda a, b, n=n: n(a, b) if (a + b) % 3 else 1) if callable(n) and g.chance(0.4) else n
        for n in axes
    ]
    x, y = g.varying_input(dtype, axes), g.varying_input(dtype, others)
    if x.dtype.is_floating and g.chance(0.5):
        return ts.gradients(x * y, y)[0]
    return x * y


@rule(6)
def reshape(g):
    x = g.take(rank=NOT_SCALAR)
    sizes = g.sample(sizes_of(x), x.shape.ndims)
    cut = g.randrange(len(sizes))
    shape = g.choice(
        [sizes, [*sizes[:cut], -1], [*sizes[:-2], sizes[-1] * (sizes[-2] if sizes[1:] else 1)]]
    )
    return g.moved(x, ts.reshape(x, ts.stack(shape)))


@rule(2)
def in_pairs(g):
    flat = ts.reshape(g.take(), [-1])
    return ts.reshape(flat if g.chance(0.2) else flat[: ts.size(flat) // 2 * 2], [-1, 2])


@rule(8)
def sliced(g):
    def some(size):
        ends = [g.choice([None, None, g.randint(-5, 5), g.near(size)]) for _ in range(2)]
        return g.choice([-1, 0, 2]) if g.chance(0.05) else slice(*ends, g.choice([1, 1, 2, 3, -1]))

    x = g.take(rank=NOT_SCALAR)
    return g.moved(x, x[tuple(some(n) if g.chance(0.6) else slice(None) for n in sizes_of(x))])


@rule(3)
def repeated(g):
    x = g.take(rank=range(1, 4))
    if g.chance(0.5):
        return g.moved(x, ts.broadcast_to(x, ts.stack([g.near(3), *sizes_of(x)])))
    axis = g.axis(x)
    return g.moved(x, ts.tile(x, [2 if i == axis else 1 for i in range(x.shape.ndims)]))


@rule(5)
def joined(g):
    x = g.take(rank=range(1, 4))
    axis, sizes = g.axis(x), sizes_of(x)
    if g.chance(0.3):
        return ts.stack([x, g.filled(x.dtype.name, sizes)], axis)
    sizes[axis] = g.choice([1, g.length(), g.near(sizes[axis])])
    return ts.concat(g.sample([x, g.filled(x.dtype.name, sizes)], 2), axis)


@rule(2)
def split(g):
    x = g.take(rank=NOT_SCALAR)
    axis = g.axis(x)
    return g.moved(x, g.choice(ts.split(x, ts.stack([g.near(sizes_of(x)[axis]), -1]), axis, 2)))


@rule(4)
def padded(g):
    x = g.take(rank=range(1, 5))
    amounts = [[g.randint(0, 1), g.choice([0, 0, 1, -n % 4])] for n in sizes_of(x)]
    mode = g.choice(["CONSTANT"] * 4 + ["REFLECT", "SYMMETRIC"])
    return g.moved(x, ts.pad(x, ts.stack([ts.stack(pair) for pair in amounts]), mode))


@rule(4)
def size_as_a_value(g):
    x = g.take("number", NOT_SCALAR)
    size = ts.shape(x)[-1]
    number = g.choice([size, ts.size(x) * 37, 5 - size, (size - 4) // 3, (3 - size) % 4, size > 4])
    return x + ts.cast(ts.range(size) + ts.cast(number, ts.int32), x.dtype) * ts.cast(
        number, x.dtype
    )


@rule(3)
def gather(g):
    x = g.take(rank=range(1, 5))
    axis = g.axis(x)
    size = sizes_of(x)[axis]
    at = g.choice([ts.range(g.near(size)), ts.range(size - 1, -1, -2), g.indices(3, [2])])
    return g.moved(x, ts.gather(x, at, axis=axis))


@rule(2)
def segments(g):
    x = g.whole(g.take("number", NOT_SCALAR))
    size = sizes_of(x)[0]
    combine = g.choice([ts.unsorted_segment_sum, ts.unsorted_segment_max])
    return combine(x, ts.range(size) // 2, size // 2 + 1)


@rule(3)
def masked(g):
    x = g.take(rank=NOT_SCALAR)
    return g.moved(x, ts.boolean_mask(x, g.filled("int32", sizes_of(x)[:1]) > -2))


@rule(3)
def ordering(g):
    x = g.take("number", NOT_SCALAR)
    if g.chance(0.5):
        return g.choice(ts.nn.top_k(x, g.near(sizes_of(x)[-1])))
    return g.choice([ts.argmax, ts.argmin])(x, g.axis(x))


@rule(6)
def matmul(g):
    x, flip = g.whole(g.take("number", range(2, 5))), g.chance(0.3)
    *batch, _, depth = sizes_of(x)
    matrix = [depth, g.choice([1, 5, g.length()])][:: -1 if flip else 1]
    y = g.filled(x.dtype.name, batch[g.randint(0, len(batch)) :] + matrix)
    return ts.matmul(x, y, transpose_b=flip)


@rule(2)
def control_flow(g):
    x = g.take("number", range(1, 4))
    if g.chance(0.5):
        return ts.cond(ts.shape(x)[0] > 4, lambda: x[1:], lambda: x + x)
    shapes = [ts.TensorShape([]), ts.TensorShape([None, *shape_of(x)[1:]])]
    return ts.while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, ts.concat([y[-1:], y], 0)), [0, x], shapes
    )[1]


def image(g):
    x = g.whole(g.take("float", range(2, 5)))
    x = ts.where_v2(ts.is_nan(x), ts.zeros_like(x), x)
    while x.shape.ndims < 4:
        x = x[None] if x.shape.ndims == 2 else x[..., None]
    return ts.concat([x[..., :1], -x[..., :1]], 3) if shape_of(x)[3] is None else x[..., :3]


@rule(8)
def windows(g):
    x, window, stride = image(g), [g.randint(1, 3), g.randint(1, 3)], g.choice([1, 1, 2, 3])
    strides, padding = [1, stride, stride, 1], g.choice(["SAME", "SAME", "VALID"])
    kind = g.choice(["dense", "depthwise", "max_pool", "avg_pool"])
    if "pool" in kind:
        y = getattr(ts.nn, kind)(x, [1, *window, 1], strides, padding)
    else:
        filters = g.filled(x.dtype.name, [*window, sizes_of(x)[3], g.randint(1, 2)])
        y = (ts.nn.conv2d if kind == "dense" else ts.nn.depthwise_conv2d)(
            x, filters, strides, padding
        )
    if g.chance(0.4):
        y = ts.gradients(y, g.choice([*y.op.inputs]), g.filled(y.dtype.name, sizes_of(y)))[0]
    return Rounded(y, 16, 3) if kind == "avg_pool" else y


@rule(3)
def resize(g):
    x = ts.cast(image(g), ts.float32)
    size = ts.stack([g.choice([5, n + 1, n // 2 + 1, g.length() + 1]) for n in sizes_of(x)[1:3]])
    options = g.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    if g.chance(0.4):
        return ts.image.resize_nearest_neighbor(x, size, **options)
    return Rounded(ts.image.resize_bilinear(x, size, **options), 32, 3)
