"""The pixels of a JPEG file. Like TensorFlow, this has libjpeg-turbo decode them."""

from __future__ import annotations

import math
import re

import numpy as np

from tensorspan.dtypes import NDArray
from tensorspan.errors import UnimplementedError

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _ADOBE = b"\xff\xda", b"\xff\xee"
_FRAME_HEADERS = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2", b"\xff\xc9", b"\xff\xca")
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}


def pixels(
    contents: bytes,
    channels: int,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> NDArray:
    """A uint8 [height, width, channels] image. The options are those of `decode_jpeg`."""
    import simplejpeg

    segments = _segments(contents)
    if _END_OF_IMAGE not in segments:
        if try_recover_truncated:
            segments.append(_END_OF_IMAGE)
        elif acceptable_fraction < 1:
            raise UnimplementedError(
                "the file is truncated, and acceptable_fraction cannot say how much of it is "
                "enough; set try_recover_truncated to decode what there is"
            )
        else:
            raise ValueError("the file is truncated; try_recover_truncated decodes what there is")

    contents = b"".join([_START_OF_IMAGE, *segments])
    height, width, stored, _ = simplejpeg.decode_jpeg_header(contents, strict=False)
    rows = math.ceil(height / ratio)
    if ratio > 1 and max(height, width) < 8:
        # simplejpeg infers the ratio from the size, which for so few pixels could mean several.
        contents, height = b"".join([_START_OF_IMAGE, *map(_one_block_high, segments)]), 8
    is_ink = stored in ("CMYK", "YCCK")
    if is_ink and channels not in (0, 3):
        raise ValueError(f"a CMYK file gives 3 channels, not {channels}")
    image: NDArray = simplejpeg.decode_jpeg(
        contents,
        "CMYK" if is_ink else _COLOR_SPACES[channels or (1 if stored == "Gray" else 3)],
        fastdct=dct_method != "INTEGER_ACCURATE",
        fastupsample=not fancy_upscaling,
        min_height=math.ceil(height / ratio),
        min_width=math.ceil(width / ratio),
        strict=False,  # TensorFlow too passes over the flaws that libjpeg-turbo only warns of.
    )[:rows]
    if not is_ink:
        return image
    # Adobe's programs store the light that each ink leaves, and all others the amount of ink.
    is_adobe = any(x[:2] == _ADOBE and x[4:9] == b"Adobe" for x in segments)
    light = (image if is_adobe else 255 - image).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _segments(contents: bytes) -> list[bytes]:
    """The file's segments, each from its marker on. Stray bytes between them are left out."""
    segments: list[bytes] = []
    marker = _MARKER.search(contents)
    while marker and marker[0] != _END_OF_IMAGE:
        start, end = marker.span()
        end += int.from_bytes(contents[end : end + 2])
        is_scan, marker = marker[0] == _START_OF_SCAN, _MARKER.search(contents, end)
        if is_scan:  # Its compressed pixels follow it, up to the next marker.
            end = marker.start() if marker else len(contents)
        segments.append(contents[start:end])
    return [*segments, _END_OF_IMAGE] if marker else segments


def _one_block_high(segment: bytes) -> bytes:
    """The segment, with 8 in place of the image's height if it states that."""
    return segment[:5] + b"\0\x08" + segment[7:] if segment[:2] in _FRAME_HEADERS else segment
