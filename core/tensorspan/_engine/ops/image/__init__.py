"""The ops on images. `tensorspan.image` offers their functions."""

from tensorspan._engine.ops.image import (  # noqa: F401
    antialias,
    codecs,
    colors,
    crop,
    fused,
    patches,
    projective,
    resample,
    resize,
    scale,
    suppression,
)
