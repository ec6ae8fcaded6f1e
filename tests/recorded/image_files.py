"""Small image files of every kind that the decoders must read, made from seeded pixels."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

# For each of PNG's colour types: its number, its channels and the bit depths that it allows.
PNG_KINDS = {
    "gray": (0, 1, (1, 2, 4, 8, 16)),
    "rgb": (2, 3, (8, 16)),
    "palette": (3, 1, (2, 8)),
    "gray_alpha": (4, 2, (8, 16)),
    "rgba": (6, 4, (8, 16)),
}
# Where each pass over an interlaced PNG starts, and its steps down and across.
INTERLACED_PASSES = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def noise(limit, *shape):
    return np.random.RandomState(0).randint(0, limit, shape)


def picture(mode, height=5, width=7):
    """Noise on a slope, so that a JPEG has both coarse and fine detail."""
    slope = np.add.outer(np.arange(height) * 3, np.arange(width) * 2)[..., None]
    pixels = (noise(128, height, width, 4) + slope).astype(np.uint8)
    image = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (width, height), pixels.tobytes())
    return image if mode == image.mode else image.convert("RGB").convert(mode)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png(kind, depth, transparent=False, interlaced=False, **extra_chunks):
    """Written by hand, because Pillow cannot write most of these."""
    number, channels, _ = PNG_KINDS[kind]
    samples = noise(2**depth, 5, 7, channels)
    chunks = {
        "IHDR": struct.pack(">IIBBBBB", 7, 5, depth, number, 0, 0, interlaced),
        **extra_chunks,
    }
    if kind == "palette":
        chunks["PLTE"] = noise(256, 2**depth, 3).astype("u1").tobytes()
    if transparent:
        chunks["tRNS"] = (
            b"\0\x80\xf0" if kind == "palette" else samples[0, 0].astype(">u2").tobytes()
        )
    passes = [samples[y::down, x::across] for y, x, down, across in INTERLACED_PASSES]
    rows = [row for part in (passes if interlaced else [samples]) for row in part]
    bits = (row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1 for row in rows)
    chunks["IDAT"] = zlib.compress(b"".join(b"\0" + bytes(np.packbits(row)) for row in bits))
    chunks["IEND"] = b""
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + named + struct.pack(">I", zlib.crc32(named))
        for name, data in chunks.items()
        for named in [name.encode() + data]
    )


def pngs():
    for kind, (_, _, depths) in PNG_KINDS.items():
        for depth in depths:
            yield f"{kind}{depth}", png(kind, depth)
            if kind in ("gray", "rgb", "palette"):
                yield f"{kind}{depth}_transparent", png(kind, depth, transparent=True)
    for kind, depth in ("gray", 2), ("rgb", 8), ("rgba", 16):
        yield f"{kind}{depth}_interlaced", png(kind, depth, interlaced=True)
    yield "rgb8_gamma", png("rgb", 8, gAMA=struct.pack(">I", 45455))
    yield "rgb8_srgb", png("rgb", 8, sRGB=b"\0")
    yield "gray8_gamma", png("gray", 8, gAMA=struct.pack(">I", 45455))
    yield "palette8_srgb", png("palette", 8, sRGB=b"\0")
    yield "rgba8_srgb", png("rgba", 8, sRGB=b"\0")
    yield "damaged", png("rgb", 8).replace(b"IDATx", b"IDATy")
    yield "truncated", png("rgb", 8)[:-40]
    yield "without_end", png("rgb", 8)[:-12]


def jpegs():
    def jpeg(mode, height=19, width=21, **options):
        return saved(picture(mode, height, width), "JPEG", **options)

    for sampling in "4:4:4", "4:2:2", "4:2:0":
        yield sampling.replace(":", ""), jpeg("RGB", subsampling=sampling)
    yield "gray", jpeg("L")
    yield "cmyk", jpeg("CMYK")
    yield "cmyk_without_adobe_marker", jpeg("CMYK").replace(b"Adobe", b"Other")
    yield "ycck", jpeg("CMYK").replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2")
    yield "rgb", jpeg("RGB", keep_rgb=True)
    yield "progressive", jpeg("RGB", progressive=True)
    yield "tiny", jpeg("RGB", 3, 2)
    yield "small", jpeg("RGB", 5, 7)
    yield "one_pixel", jpeg("RGB", 1, 1)
    yield "padded", jpeg("RGB") + b"padding"
    yield "stray_bytes", jpeg("RGB").replace(b"\xff\xda", b"\0\0\xff\xda")
    yield "stray_bytes_at_end", jpeg("RGB")[:-2] + b"\1" * 20 + b"\xff\xd9"
    yield "without_end", jpeg("RGB")[:-2]
    yield "truncated", jpeg("RGB", 50, 9)[:-90]
    yield "truncated_progressive", jpeg("RGB", progressive=True)[:-60]
    yield "truncated_with_end", jpeg("RGB", 50, 9)[:-90] + b"\xff\xd9"


def gifs():
    first = picture("P")
    second = first.copy()
    second.paste(3, (1, 1, 4, 3))
    clear = first.getpixel((2, 2))
    yield "still", saved(first, "GIF")
    yield "gray", saved(picture("L"), "GIF")
    yield "transparent", saved(first, "GIF", transparency=clear)
    yield "animated", saved(first, "GIF", save_all=True, append_images=[second, first])
    options = {"save_all": True, "append_images": [second, first], "transparency": 3}
    yield "animated_and_cleared", saved(first, "GIF", disposal=2, **options)


def bmps():
    for mode in "1", "L", "P", "RGB", "RGBA":
        yield mode.lower(), saved(picture(mode), "BMP")


def files():
    """The bytes of each file, by its name."""
    formats = {"png": pngs, "jpg": jpegs, "gif": gifs, "bmp": bmps}
    return {f"{name}.{suffix}": data for suffix, make in formats.items() for name, data in make()}
