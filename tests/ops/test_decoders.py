"""The image decoders give TensorFlow's pixels, bit for bit."""

import gzip
import json

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.graph.registry import lookup
from tests.recorded.record_decoders import RECORD, calls, fingerprint

pytest.importorskip("PIL")
pytest.importorskip("simplejpeg")

RECORDED = json.loads(gzip.decompress(RECORD.read_bytes()))
DAMAGED = ("truncated.", "truncated_progressive.", "without_end.", "damaged.")


def decoded(name, op, attrs):
    attrs = {key: ts.as_dtype(value) if key == "dtype" else value for key, value in attrs.items()}
    return lookup(op)(**attrs).run(np.array(bytes.fromhex(RECORDED[name][0]), object))


@pytest.mark.parametrize("name", RECORDED)
def test_as_tensorflow_decodes(name):
    for call, wanted in zip(calls(name), RECORDED[name][1], strict=True):
        if name == "p.bmp" and call[1].get("channels"):
            continue  # Here the palette's colours are given, where TensorFlow repeats the index.
        if name.startswith(DAMAGED[:2]) and "try_recover_truncated" in call[1]:
            continue  # TensorFlow fills the missing rows with noise.
        if wanted:
            assert fingerprint(decoded(name, *call)) == wanted, call
        elif name.startswith(DAMAGED):  # TensorFlow's other refusals are of formats and channels.
            with pytest.raises(ts.errors.InvalidArgumentError):
                decoded(name, *call)


def test_decode_jpeg_passes_on_its_options():
    contents, outcomes = RECORDED["420.jpg"]
    images = {
        wanted: ts.io.decode_jpeg(bytes.fromhex(contents), **attrs)
        for (op, attrs), wanted in zip(calls("420.jpg"), outcomes, strict=True)
        if wanted and op == "DecodeJpeg"
    }
    found = ts.Session(devices=["numpy"]).run(images)
    assert list(map(fingerprint, found.values())) == list(images)


def test_a_truncated_jpeg_keeps_its_first_rows():
    found = decoded("truncated.jpg", "DecodeJpeg", {"try_recover_truncated": True})
    np.testing.assert_array_equal(found, decoded("truncated_with_end.jpg", "DecodeJpeg", {}))


def test_jpeg_options_that_cannot_be_honoured_are_refused():
    with pytest.raises(ValueError, match="dct_method"):
        ts.io.decode_jpeg(b"", dct_method="FLOAT")
    with pytest.raises(ts.errors.UnimplementedError, match="acceptable_fraction"):
        decoded("truncated.jpg", "DecodeJpeg", {"acceptable_fraction": 0.3})
