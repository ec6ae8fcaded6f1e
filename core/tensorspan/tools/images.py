"""Image files as the feeds of a model."""

from __future__ import annotations

import io

import numpy as np

from tensorspan._engine.formats import disk
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend.shapes import show
from tensorspan.dtypes import NDArray, is_float
from tensorspan.errors import DataLossError, UnavailableError, require

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA", None: "RGB"}


def is_image(path: str) -> bool:
    """Return whether the file's name is that of an image."""
    return path.lower().endswith(_SUFFIXES)


def image_feed(path: str, tensor: Tensor, bounds: tuple[float, float] | None) -> NDArray:
    """Read an image in the layout, size and dtype that the input `tensor` declares.

    Black and white become the two `bounds`. By default those are 0 and 1 for floats, and 0 and 255
    for integers. An input of strings gets the file's bytes.
    """
    shape, dtype = tensor.spec.shape, tensor.spec.dtype
    if dtype.kind == "O":
        return np.full([1] * len(shape or ()), disk.read_bytes(path), object)
    shape = (None,) * 4 if shape is None else shape
    refusal = f"{path} is an image, but {tensor.op.label} has the shape {show(shape)}"
    require(len(shape) in (3, 4), refusal)
    axes = shape[-3:]
    channels_first = axes[0] in (1, 3, 4) and axes[2] not in (1, 3, 4)
    height, width, channels = (*axes[1:], axes[0]) if channels_first else axes
    require(channels in _MODES, refusal)

    pixels = np.atleast_3d(_decoded(path, _MODES[channels], height, width))
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    low, high = bounds or (
        (0, 1) if is_float(dtype) else (-128, 127) if dtype == "i1" else (0, 255)
    )
    values = low + pixels * ((high - low) / 255)
    values = values if is_float(dtype) else values.round()
    batch = [shape[0] or 1] if len(shape) == 4 else []
    return np.broadcast_to(values, (*batch, *values.shape)).astype(dtype, order="C")


def _decoded(path: str, mode: str, height: int | None, width: int | None) -> NDArray:
    """Return the upright image as 8-bit pixels, stretched to the sizes that are given."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UnavailableError(f"reading {path} needs Pillow: pip install pillow") from None
    data = io.BytesIO(disk.read_bytes(path))
    try:
        image = ImageOps.exif_transpose(Image.open(data))
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, and not scale it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        size = (width or image.width, height or image.height)
        return np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataLossError(f"cannot read {path} as an image: {error}") from None
