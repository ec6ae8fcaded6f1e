"""The pixels of a PNG file, converted as libpng converts them for TensorFlow.

Pillow decompresses the rows. Its own reader will not do, because it drops the low bytes of 16-bit
colours, and has other rules for transparency and for gray.
"""

from __future__ import annotations

import struct
import zlib
from collections import defaultdict

import numpy as np

from tensorspan.dtypes import NDArray

_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6  # The colour types.
_MODES = {_GRAY: "L", _RGB: "RGB", _PALETTE: "P", _GRAY_ALPHA: "LA", _RGBA: "RGBA"}
_LUMINANCE = np.array([9797, 19234, 3737])  # Of red, green and blue, in 15 bits.
_SRGB_GAMMA = 45455  # A file states its gamma in units of 1 / 100,000.


def pixels(contents: bytes, channels: int) -> NDArray:
    """A [height, width, channels] image: uint16 for a file of 16 bits, and otherwise uint8."""
    chunks = _chunks(contents)
    width, height, depth, kind, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    samples = _samples(chunks[b"IDAT"], (width, height), depth, _MODES[kind], interlaced)
    transparency, largest = chunks.get(b"tRNS"), 2**depth - 1
    brightest = np.iinfo(samples.dtype).max

    color, alpha = samples, None
    if kind == _PALETTE:
        color = _table(chunks[b"PLTE"], 3, b"\0")[samples[..., 0]]
        alpha = _table(transparency, 1, b"\xff")[samples[..., 0]] if transparency else None
    elif kind in (_GRAY_ALPHA, _RGBA):
        color, alpha = samples[..., :-1], samples[..., -1:]
    elif depth < 8:
        color = samples * (255 // largest)
    # One transparent colour does not add a channel by itself, though a palette's transparency does.
    channels = channels or color.shape[-1] + (alpha is not None)

    if channels >= 3:
        color = np.broadcast_to(color, (height, width, 3))
    elif color.shape[-1] == 3:
        gamma = _SRGB_GAMMA if b"sRGB" in chunks else int.from_bytes(chunks[b"gAMA"]) or 100_000
        color = _gray(color, gamma / 100_000)
    if channels in (1, 3):
        return np.ascontiguousarray(color)
    if alpha is None and transparency:
        is_opaque = (samples != np.frombuffer(transparency, ">u2")).any(-1, keepdims=True)
        alpha = is_opaque * brightest
    elif alpha is None:
        alpha = np.full((height, width, 1), largest)  # Below 8 bits, TensorFlow does not scale it.
    return np.concatenate([color, alpha.astype(color.dtype)], -1)


def _chunks(contents: bytes) -> dict[bytes, bytes]:
    """The data of each kind of chunk, joined."""
    parts: dict[bytes, list[bytes]] = defaultdict(list)
    position = 8
    while b"IEND" not in parts:
        length, name = struct.unpack_from(">I4s", contents, position)
        data = contents[position + 8 : position + 8 + length]
        (checksum,) = struct.unpack_from(">I", contents, position + 8 + length)
        if zlib.crc32(name + data) == checksum:
            parts[name].append(data)
        elif name[:1].isupper():  # The image can do without the chunks that start in lower case.
            raise ValueError(f"the chunk {name!r} is damaged")
        position += 12 + length
    return defaultdict(bytes, {name: b"".join(pieces) for name, pieces in parts.items()})


def _samples(data: bytes, size: tuple[int, int], depth: int, mode: str, interlaced: int) -> NDArray:
    """The numbers that the file stores for each pixel, as [height, width, samples]."""
    from PIL import Image

    def unpacked(mode: str, layout: str) -> NDArray:
        image = Image.frombytes(mode, size, data, "zip", layout, interlaced)
        return np.atleast_3d(np.asarray(image))

    if depth <= 8:
        return unpacked(mode, mode) if depth == 8 else unpacked("P", f"P;{depth}")
    if mode in ("L", "LA"):  # These have as many bytes as an 8-bit mode of twice the channels.
        doubled = "LA" if mode == "L" else "RGBA"
        return unpacked(doubled, doubled).view(">u2").astype(np.uint16)
    high, low = (unpacked(mode, f"{mode};16{order}").astype(np.uint16) for order in "BL")
    return high << 8 | low


def _table(entries: bytes, width: int, filler: bytes) -> NDArray:
    """A row for each of the 256 indices that a pixel can hold."""
    return np.frombuffer(entries.ljust(256 * width, filler), np.uint8).reshape(-1, width)


def _gray(color: NDArray, gamma: float) -> NDArray:
    """The luminance. In a file that states a gamma, the colours are mixed as linear light."""
    brightest = np.iinfo(color.dtype).max

    def powers(exponent: float) -> NDArray:
        curve = np.linspace(0, 1, brightest + 1) ** exponent
        return np.floor(curve * brightest + 0.5).astype(np.int64)

    if abs(gamma - 1) <= 0.05:
        gray = color @ _LUMINANCE + (2**14 if color.dtype == np.uint16 else 0) >> 15
    else:
        mixed = powers(gamma)[powers(1 / gamma)[color] @ _LUMINANCE + 2**14 >> 15]
        gray = np.where(np.ptp(color, axis=-1) == 0, color[..., 0], mixed)
    return np.asarray(gray[..., None], color.dtype)
