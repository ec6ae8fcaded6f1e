"""Image files as tensors, through Pillow."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorspan import dtypes
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import InvalidArgumentError, UnimplementedError, require
from tensorspan.graph.op import HostOp
from tensorspan.graph.registry import register
from tensorspan.graph.tensor import Tensor
from tensorspan.shapes import Shape
from tensorspan.spec import Spec

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_FORMATS = ("JPEG", "PNG", "GIF", "BMP")  # Each of TensorFlow's decoders reads all of these.
_LUMINANCE = np.array([9797, 19234, 3737])  # Of red, green and blue, in 15 bits.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise UnimplementedError(
            "reading and writing images needs Pillow: pip install 'tensorspan[image]'"
        ) from None
    return Image


class _Decode(HostOp):
    differentiable = False
    channels: int = 0

    def infer(self, contents: Spec) -> Shape:
        contents.with_rank(0, "the contents")
        require(self.channels in (0, 1, 3, 4), f"channels is 0, 1, 3 or 4, not {self.channels}")
        return (None, None, self.channels or None)

    def run(self, contents: NDArray) -> NDArray:
        pillow = _pillow()
        try:
            with pillow.open(io.BytesIO(contents.item()), formats=_FORMATS) as image:
                return np.atleast_3d(self.pixels(image))
        except pillow.UnidentifiedImageError:
            raise InvalidArgumentError(
                "the contents are not a JPEG, PNG, GIF or BMP file"
            ) from None
        except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            raise InvalidArgumentError(f"the image cannot be decoded: {error}") from None

    def pixels(self, image: ImageFile, ratio: int = 1) -> NDArray:
        """The pixels in 8 bits."""
        is_gray = image.mode in ("1", "L", "LA", "I;16")
        mode = _MODES[self.channels or (1 if is_gray else 3) + image.has_transparency_data]
        # This has the JPEG decoder shrink the image, and give its own luminance as gray.
        image.draft(mode, (max(image.width // ratio, 1), max(image.height // ratio, 1)))
        if image.mode == "I;16":  # Pillow would clip these to 255.
            image = _pillow().fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if mode == "L" and image.format == "PNG" and not is_gray:  # libpng truncates.
            return np.array(np.asarray(image.convert("RGBA"))[..., :3] @ _LUMINANCE >> 15, np.uint8)
        return np.asarray(image.convert(mode))


@register
class DecodeJpeg(_Decode):
    signature = "contents: string -> image: uint8"
    ratio: int = 1

    def infer(self, contents: Spec) -> Shape:
        require(self.ratio in (1, 2, 4, 8), f"the ratio is 1, 2, 4 or 8, not {self.ratio}")
        return super().infer(contents)

    def pixels(self, image: ImageFile, ratio: int = 1) -> NDArray:
        return super().pixels(image, self.ratio)


@register
class DecodePng(_Decode):
    signature = "contents: string -> image: dtype"
    dtype: DType = dtypes.uint8

    def infer(self, contents: Spec) -> Shape:
        _require_pixel_type(self.dtype)
        return super().infer(contents)

    def pixels(self, image: ImageFile, ratio: int = 1) -> NDArray:
        if self.dtype is dtypes.uint8:
            return super().pixels(image)
        if image.mode == "I;16" and self.channels <= 1:
            return np.asarray(image, np.uint16)
        if ";16" in str(image.tile):
            raise UnimplementedError("of 16-bit images, only gray ones can be decoded as uint16")
        return super().pixels(image).astype(np.uint16) * 257


@register
class DecodeImage(DecodePng):
    """With `expand_animations`, a GIF has an axis for its frames."""

    expand_animations: bool = True

    def infer(self, contents: Spec) -> Shape:
        if self.dtype is not dtypes.float32:
            _require_pixel_type(self.dtype)
        shape = _Decode.infer(self, contents)
        return None if self.expand_animations else shape

    def pixels(self, image: ImageFile, ratio: int = 1) -> NDArray:
        if image.format == "GIF" and self.expand_animations:
            raise UnimplementedError(
                "of a GIF, only the first frame is read: unset expand_animations"
            )
        if self.dtype is dtypes.float32:
            return DecodePng(channels=self.channels, dtype=dtypes.uint16).pixels(
                image
            ) / np.float32(65535)
        return super().pixels(image)


@register
class EncodePng(HostOp):
    signature = "image: T -> contents: string"
    differentiable = False
    compression: int = -1

    def infer(self, image: Spec) -> Shape:
        _require_pixel_type(as_dtype(image.dtype))
        require(-1 <= self.compression <= 9, f"compression is -1 to 9, not {self.compression}")
        require(
            image.rank >= 3 and image.dims[-1] in (None, *_MODES) and 0 not in image.dims[-3:],
            "the image must be [height, width, 1 to 4 channels], and not empty",
        )
        return image.dims[:-3]

    def run(self, images: NDArray) -> NDArray:
        is_gray = images.shape[-1] == 1
        if images.dtype == np.uint16 and not is_gray:
            raise UnimplementedError("of uint16 images, only gray ones can be encoded")
        files = np.empty(images.shape[:-3], object)
        for index in np.ndindex(files.shape):
            file, pixels = io.BytesIO(), images[index][..., 0] if is_gray else images[index]
            _pillow().fromarray(pixels).save(file, "PNG", compress_level=self.compression)
            files[index] = file.getvalue()
        return files


def _require_pixel_type(dtype: DType) -> None:
    require(
        dtype in (dtypes.uint8, dtypes.uint16), f"a PNG holds uint8 or uint16, not {dtype.name}"
    )


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """A file's bytes as a uint8 [height, width, channels] image, shrunk by `ratio`."""
    return DecodeJpeg(channels=channels, ratio=ratio)(contents, name=name)


def decode_png(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """A file's bytes as a [height, width, channels] image. With 0 channels, it has the file's."""
    return DecodePng(channels=channels, dtype=as_dtype(dtype))(contents, name=name)


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """The bytes of a PNG file of a uint8 or uint16 [height, width, channels] image."""
    return EncodePng(compression=compression)(image, name=name)
