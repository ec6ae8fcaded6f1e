"""ONNX models with default placement, beside onnxruntime with its default settings.

Both sides take and return numpy arrays. The folder that `TENSORSPAN_ONNX_MODELS` names holds:

- `minilm/model.onnx`: the file `onnx/model.onnx` of Hugging Face's `Xenova/all-MiniLM-L6-v2`
- `minilm-int8/model.onnx`: the file `onnx/model_quantized.onnx` from the same place
- `whisper-encoder/model.onnx`: the encoder of `openai/whisper-tiny`, exported by PyTorch
- `resnet50/model.onnx`: `microsoft/resnet-50`, exported by PyTorch
"""

import functools

import numpy as np
import pytest

import tensorspan as ts
from benchmarks.conftest import OURS
from benchmarks.onnx_mobilenet import mobilenet_v2

onnxruntime = pytest.importorskip("onnxruntime")

# These limit the norm of the error, as a share of the result's. A model that rounds its activations
# to 8 bits magnifies a difference in the last bit, until two correct engines are a tenth apart.
FLOAT32, INT8 = 2e-4, 0.3


def sentences(batch, length):
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 :] = 0
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def noise(name, *shape):
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


ROWS = {
    "MiniLM, 1×13": ("minilm", sentences(1, 13), FLOAT32),
    "MiniLM, 2×125": ("minilm", sentences(2, 125), FLOAT32),
    "MiniLM in int8, 2×125": ("minilm-int8", sentences(2, 125), INT8),
    "Whisper's encoder": ("whisper-encoder", noise("input_features", 1, 80, 3000), FLOAT32),
    "ResNet-50, batch 1": ("resnet50", noise("pixel_values", 1, 3, 224, 224), FLOAT32),
    "MobileNetV2, batch 1": (None, noise("image", 1, 3, 224, 224), FLOAT32),
}


@pytest.mark.parametrize("row", ROWS)
def test_model(onnx_model, measure_in_turns, row):
    name, feeds, limit = ROWS[row]
    model = onnx_model(name) if name else mobilenet_v2()
    ours = ts.onnx.InferenceSession(model)
    theirs = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    calls = {
        OURS: functools.partial(ours.run, None, feeds),
        "onnxruntime": functools.partial(theirs.run, None, feeds),
    }
    calls[OURS]()
    while not ours.session.last_run.settled:
        calls[OURS]()
    for result, expected in zip(*(call() for call in calls.values()), strict=True):
        assert np.linalg.norm(result - expected) <= limit * np.linalg.norm(expected)
    measure_in_turns(row, calls)
