"""The ops that turn image files into tensors, and tensors into files."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.image import jpeg, png
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import Error, InvalidArgumentError, UnimplementedError, require

__all__ = ["decode_jpeg", "decode_png", "encode_png"]

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_FORMATS = ("JPEG", "PNG", "GIF", "BMP")  # Each decoder reads all of these.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_DCT_METHODS = ("", "INTEGER_FAST", "INTEGER_ACCURATE")


@contextlib.contextmanager
def _needing_image_extra() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise UnimplementedError(
            "reading and writing images needs Pillow and simplejpeg: pip install pillow simplejpeg"
        ) from None


class _Decode(HostOp):
    differentiable = False
    channels: int = 0

    def infer(self, contents: Spec) -> Shape:
        contents.with_rank(0, "the contents")
        require(self.channels in (0, 1, 3, 4), f"channels is 0, 1, 3 or 4, not {self.channels}")
        return (None, None, self.channels or None)

    @_needing_image_extra()
    def run(self, contents: NDArray) -> NDArray:
        from PIL import Image, UnidentifiedImageError

        try:
            # This reads only the header, and refuses a size that is beyond reason.
            with Image.open(io.BytesIO(contents.item()), formats=_FORMATS) as image:
                return self.pixels(image, contents.item())
        except Error:
            raise
        except UnidentifiedImageError:
            raise InvalidArgumentError(
                "the contents are not a JPEG, PNG, GIF or BMP file"
            ) from None
        except struct.error:
            raise InvalidArgumentError("the image cannot be decoded: it is truncated") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InvalidArgumentError(f"the image cannot be decoded: {error}") from None

    def pixels(self, image: ImageFile, contents: bytes) -> NDArray:
        """The pixels in the op's dtype, from a file that Pillow has opened and from its bytes."""
        if image.format == "PNG":
            found = png.pixels(contents, self.channels)
        elif image.format in ("GIF", "BMP"):
            found = _gif_or_bmp_frame(image, contents, self.channels)
        else:
            options = {
                name: value
                for name, value in self.attrs.items()
                if name in DecodeJpeg._attribute_types
            }
            found = jpeg.pixels(contents, **options)
        return _converted(found, self.attrs.get("dtype", dtypes.uint8), image.format == "PNG")


def _gif_or_bmp_frame(image: ImageFile, contents: bytes, channels: int) -> NDArray:
    """The frame that `image` is at, in 8 bits."""
    from PIL import Image

    stored: Image.Image = image
    if image.format == "GIF":  # What is transparent shows black.
        stored = Image.alpha_composite(
            Image.new("RGBA", image.size, "black"), image.convert("RGBA")
        )
        stored = stored.convert("RGB")
    else:
        _, _, offset, layout = image.tile[0]
        if isinstance(layout, tuple) and layout[0] == "BGRX":  # TensorFlow takes X for alpha.
            stored = Image.frombytes(
                "RGBA", image.size, contents[offset:], "raw", "BGRA", *layout[1:]
            )
        elif isinstance(layout, tuple) and layout[0] == "P" and not channels:
            return np.atleast_3d(
                np.asarray(image)
            )  # TensorFlow gives the indices into the palette.
    own_channels = {"1": 1, "L": 1, "RGBA": 4}.get(stored.mode, 3)
    return np.atleast_3d(np.asarray(stored.convert(_MODES[channels or own_channels])))


def _converted(pixels: NDArray, dtype: DType, is_png: bool) -> NDArray:
    """Pixels of 8 or 16 bits in `dtype`. TensorFlow scales a PNG's in another way than the rest."""
    if pixels.dtype == dtype.numpy:
        return pixels
    if dtype is dtypes.uint8:
        return (pixels >> 8).astype(np.uint8)
    if is_png and pixels.dtype == np.uint8:
        return _converted(pixels.astype(np.uint16) * 257, dtype, is_png)
    if dtype is dtypes.uint16:
        return pixels.astype(np.uint16) << 8
    return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)


@register
class DecodeJpeg(_Decode):
    signature = "contents: string -> image: uint8"
    ratio: int = 1
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    acceptable_fraction: float = 1.0
    dct_method: str = ""

    def infer(self, contents: Spec) -> Shape:
        require(self.ratio in (1, 2, 4, 8), f"the ratio is 1, 2, 4 or 8, not {self.ratio}")
        require(
            self.dct_method in _DCT_METHODS,
            f"dct_method is one of {_DCT_METHODS}, not {self.dct_method!r}",
        )
        return super().infer(contents)


@register
class DecodePng(_Decode):
    signature = "contents: string -> image: dtype"
    dtype: DType = dtypes.uint8

    def infer(self, contents: Spec) -> Shape:
        _require_pixel_type(self.dtype)
        return super().infer(contents)


@register
class DecodeImage(DecodePng):
    """With `expand_animations`, a GIF has an axis for its frames."""

    expand_animations: bool = True

    def infer(self, contents: Spec) -> Shape:
        if self.dtype is not dtypes.float32:
            _require_pixel_type(self.dtype)
        shape = _Decode.infer(self, contents)
        return None if self.expand_animations else shape

    def pixels(self, image: ImageFile, contents: bytes) -> NDArray:
        from PIL import ImageSequence

        if image.format != "GIF" or not self.expand_animations:
            return super().pixels(image, contents)
        frames = []
        for _ in ImageSequence.Iterator(image):
            frames.append(super().pixels(image, contents))
            # TensorFlow draws each frame over the last, even where the file says to clear that.
            image.dispose = None  # type: ignore[attr-defined]
        return np.stack(frames)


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

    @_needing_image_extra()
    def run(self, images: NDArray) -> NDArray:
        from PIL import Image

        is_gray = images.shape[-1] == 1
        if images.dtype == np.uint16 and not is_gray:
            raise UnimplementedError("of uint16 images, only gray ones can be encoded")
        files = np.empty(images.shape[:-3], object)
        for index in np.ndindex(files.shape):
            file, pixels = io.BytesIO(), images[index][..., 0] if is_gray else images[index]
            Image.fromarray(pixels).save(file, "PNG", compress_level=self.compression)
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
    """A file's bytes as a uint8 [height, width, channels] image, shrunk by `ratio`.

    Without `fancy_upscaling`, coarsely stored colours are repeated and not interpolated.
    `dct_method` is "INTEGER_FAST", which is the default, or "INTEGER_ACCURATE". A file that was cut
    short fails the run, unless `try_recover_truncated` is set.
    """
    op = DecodeJpeg(
        channels=channels,
        ratio=ratio,
        fancy_upscaling=bool(fancy_upscaling),
        try_recover_truncated=bool(try_recover_truncated),
        acceptable_fraction=float(acceptable_fraction),
        dct_method=dct_method,
    )
    return op(contents, name=name)


def decode_png(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """Decode the bytes of a PNG file into a [height, width, channels] image.

    With `channels=0`, the image has as many channels as the file.
    """
    return DecodePng(channels=channels, dtype=as_dtype(dtype))(contents, name=name)


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """Encode a uint8 or uint16 [height, width, channels] image as the bytes of a PNG file."""
    return EncodePng(compression=compression)(image, name=name)


@register
class DecodeImageBytes(HostOp):
    """A file, given as a uint8 vector, as a uint8 image with 1 or 3 channels.

    A file that cannot be read gives an image without pixels, as ONNX asks.
    """

    signature = "contents: uint8 -> image: uint8"
    differentiable = False
    channels: int = 3

    def infer(self, contents: Spec) -> Shape:
        contents.with_rank(1, "the contents")
        require(self.channels in (1, 3), f"channels is 1 or 3, not {self.channels}")
        return (None, None, self.channels)

    @_needing_image_extra()
    def run(self, contents: NDArray) -> NDArray:
        from PIL import Image

        formats = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
        try:
            with Image.open(io.BytesIO(contents.tobytes()), formats=formats) as image:
                is_deep = image.mode.startswith("I")  # Pillow would clip 16 bits, not scale them.
                shallow = (
                    Image.fromarray((np.array(image) >> 8).astype(np.uint8)) if is_deep else image
                )
                return np.atleast_3d(np.array(shallow.convert(_MODES[self.channels])))
        except Image.DecompressionBombError as error:
            raise InvalidArgumentError(f"the image is too large: {error}") from None
        except (OSError, SyntaxError, ValueError):
            return np.zeros((0, 0, self.channels), np.uint8)
