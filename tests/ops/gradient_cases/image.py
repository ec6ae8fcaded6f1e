"""Gradient rows for the ops on images."""

from functools import partial

import numpy as np

import tensorspan as ts
from tests.ops.gradient_cases.math import op
from tests.ops.gradient_cases.nn import apart

IMAGES = apart(2, 3, 5, 2).astype(np.float32)
BOXES = np.float32([[0.1, 0.15, 0.8, 0.9], [0.9, -0.3, 0.3, 0.6]])

CASES = {
    "bilinear": (partial(ts.image.resize_bilinear, size=(5, 3), half_pixel_centers=True), [IMAGES]),
    "bicubic": (partial(ts.image.resize_bicubic, size=(5, 3), align_corners=True), [IMAGES]),
    "nearest": (partial(ts.image.resize_nearest_neighbor, size=(7, 2)), [IMAGES]),
    "lanczos": (lambda x: op("ScaleAndTranslate")(x, [4, 3], [1.3, 0.6], [0.0, 0.4]), [IMAGES]),
    "scale": (partial(ts.image.scale, size=(7, 3), border="constant", constant_value=2), [IMAGES]),
    "scale_nearest": (partial(ts.image.scale, size=(7, 3), interpolation="nearest"), [IMAGES]),
    "reduce": (lambda x: [ts.image.reduce(x[0], 1, how) for how in ("avg", "max")], [IMAGES]),
    "crop": (partial(ts.image.crop_and_resize, box_ind=[1, 0], crop_size=(2, 2)), [IMAGES, BOXES]),
    "patches": (
        lambda x: ts.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
        [IMAGES],
    ),
}
