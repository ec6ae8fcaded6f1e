"""Write down how TensorFlow decodes each of `image_files`. Run it with a Python that has both
TensorFlow and Pillow:

    python -m tests.recorded.record_decoders

The record holds the files too, since another Pillow might write other bytes.
"""

import gzip
import hashlib
import json
from pathlib import Path

RECORD = Path(__file__).with_name("decoders.json.gz")
JPEG_OPTIONS = [
    *({"ratio": ratio} for ratio in (2, 4, 8)),
    {"fancy_upscaling": False},
    {"dct_method": "INTEGER_FAST"},
    {"dct_method": "INTEGER_ACCURATE"},
    {"dct_method": "INTEGER_ACCURATE", "fancy_upscaling": False, "ratio": 2, "channels": 1},
    {"try_recover_truncated": True},
]


def calls(name):
    """The ops and attributes with which a file is decoded."""
    for channels in 0, 1, 3, 4:
        yield "DecodeJpeg", {"channels": channels}
        yield "DecodePng", {"channels": channels, "dtype": "uint16"}
        yield "DecodeImage", {"channels": channels}
    for dtype in "uint16", "float32":
        yield "DecodeImage", {"dtype": dtype, "expand_animations": False}
    for options in JPEG_OPTIONS if name.endswith(".jpg") else ():
        yield "DecodeJpeg", options


def fingerprint(image):
    return f"{image.dtype} {image.shape} {hashlib.sha256(image.tobytes()).hexdigest()[:8]}"


def record():
    import tensorflow as tf

    from tests.recorded import image_files

    def outcome(contents, op, attrs):
        try:
            return fingerprint(getattr(tf.raw_ops, op)(contents=contents, **attrs).numpy())
        except tf.errors.InvalidArgumentError:
            return None

    found = {
        name: [contents.hex(), [outcome(contents, *call) for call in calls(name)]]
        for name, contents in image_files.files().items()
    }
    RECORD.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    record()
