"""The ops on images. `tensorspan.image` offers their functions."""

from tensorspan.ops.image import antialias, codecs, crop, fused, patches, resize, scale, suppression  # noqa: F401

__all__: list[str] = []
