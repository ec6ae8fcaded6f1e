"""Gradient rows for the ops that only ONNX models use."""

import numpy as np

import tensorspan as ts
from tensorspan._engine.ops.array.along_axes import PadAxes, SliceAxes
from tensorspan._engine.ops.array.rank_dependent import FlattenToMatrix, InsertAxes
from tensorspan._engine.ops.image.resample import Resample
from tensorspan._engine.ops.linalg.fourier import FourierSums
from tensorspan._engine.ops.lists import element_ops, element_shapes, positional
from tensorspan._engine.ops.nn.precise_softmax import PreciseLogSoftmax
from tests.ops.gradient_cases.math import normal


def padded(mode):
    return lambda x, value: PadAxes(mode=mode)(x, [2, -1, 1, 3], value, [0, -1])


def stacked(x):
    items = element_ops.TensorListPushBack()(element_ops.empty_list(x.dtype), x)
    stack = positional.ListStackOrEmpty(element_dtype=x.dtype)
    return ts.sin(stack(items, element_shapes.encoded(None)))


def resampled(roi=(), **attributes):
    return lambda x: Resample(**attributes)(x, np.float64(roi), [], np.int64([5, 2]))


CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 2.0}
CASES = {
    "resample_nearest": (resampled(), [normal(2, 5)]),
    "resample_blurred": (resampled(mode="cubic", antialias=True), [normal(2, 5)]),
    "resample_cropped": (resampled([0.2, 0, 1.3, 0.9], mode="linear", **CROP), [normal(3, 5)]),
    "fourier_cut": (lambda x: FourierSums()(x, 4, 3), [normal(2, 5, 1)]),
    "fourier_filled": (lambda x: FourierSums(inverse=True)(x, 6, 6), [normal(4, 2)]),
    "slice_axes": (lambda x: SliceAxes()(x, [-1], [0], [1], [-2]), [normal(2, 5)]),
    "pad_constant": (padded("constant"), [normal(2, 3), normal()]),
    "pad_reflect": (padded("reflect"), [normal(2, 3), normal()]),
    "rerank": (lambda x: FlattenToMatrix(axis=2)(InsertAxes()(x, np.int64([1]))), [normal(2, 3)]),
    "precise_log_softmax": (PreciseLogSoftmax(), [normal(2, 3)]),
    "stack_or_empty": (stacked, [normal(2)]),
}
