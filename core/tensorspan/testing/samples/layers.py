"""Samples of the layers that accelerators run as one kernel: a product, a bias and an activation.

They come in every dtype that models run in. Their values are small whole numbers, so that no step
rounds, and a result is wrong only if the fusion is.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from tensorspan.backend import Array, composites, trace
from tensorspan.backend import primitives as p
from tensorspan.dtypes import as_dtype
from tensorspan.testing.samples.draw import Draw, Shape
from tensorspan.testing.samples.sample import Sample
from tensorspan.testing.tolerance import sum_of

_DTYPES = ("float32", "float16", "bfloat16", "int8")

_convolution = functools.partial(
    composites.conv2d, strides=(1, 1), dilations=(1, 1), padding=((1, 1), (1, 1)), groups=1
)
# Each product, with the shapes of its input and of its weights. All have 8 channels.
_PRODUCTS: dict[str, tuple[Callable[[Array, Array], Array], Shape, Shape]] = {
    "matmul": (p.matmul, (8, 16), (16, 8)),
    "conv2d": (_convolution, (1, 4, 4, 8), (3, 3, 8, 8)),
}
# What follows the product `y`, given a bias.
_ENDINGS: dict[str, Callable[[Array, Array], list[Array]]] = {
    "a bias": lambda y, bias: [y + bias],
    "a bias and relu": lambda y, bias: [p.maximum(y + bias, 0)],
    "a bias and relu6": lambda y, bias: [p.minimum(p.maximum(y + bias, 0), 6)],
    "relu, with a second reader": lambda y, bias: [p.maximum(y, 0), y + bias],
    "a bias and relu, with each step an output": lambda y, bias: [
        y,
        total := y + bias,
        p.maximum(total, 0),
    ],
}


def layers(topic: str, draw: Draw) -> Iterator[Sample]:
    """Yield a sample with constant weights for each product, ending and dtype."""
    for product, ending, name in itertools.product(_PRODUCTS, _ENDINGS, _DTYPES):
        shapes = (*_PRODUCTS[product][1:], (8,))
        arrays = tuple(draw.whole(as_dtype(name).numpy, shape, -2, 2) for shape in shapes)
        program = trace(functools.partial(_layer, product, ending), *arrays)
        sample = Sample(topic, f"{product} and {ending} in {name}", program, arrays, sum_of(72))
        yield sample.with_constants([1, 2])


def _layer(product: str, ending: str, x: Array, weights: Array, bias: Array) -> list[Array]:
    return _ENDINGS[ending](_PRODUCTS[product][0](x, weights), bias)
