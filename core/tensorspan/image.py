"""Operations on images, as in `tf.image`, with OpenCV's `reduce` and Arm's `scale`."""

from tensorspan._engine.ops.image.codecs import decode_jpeg, decode_png, encode_png
from tensorspan._engine.ops.image.crop import crop_and_resize
from tensorspan._engine.ops.image.patches import extract_patches
from tensorspan._engine.ops.image.reduce_2d import reduce
from tensorspan._engine.ops.image.resize import (
    ResizeMethod,
    resize_area,
    resize_bicubic,
    resize_bilinear,
    resize_images,
    resize_nearest_neighbor,
)
from tensorspan._engine.ops.image.scale import scale
from tensorspan._engine.ops.image.suppression import (
    combined_non_max_suppression,
    non_max_suppression,
    non_max_suppression_with_scores,
)

resize = resize_images

__all__ = [
    "ResizeMethod",
    "combined_non_max_suppression",
    "crop_and_resize",
    "decode_jpeg",
    "decode_png",
    "encode_png",
    "extract_patches",
    "non_max_suppression",
    "non_max_suppression_with_scores",
    "reduce",
    "resize",
    "resize_area",
    "resize_bicubic",
    "resize_bilinear",
    "resize_images",
    "resize_nearest_neighbor",
    "scale",
]
