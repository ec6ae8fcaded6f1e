import re
import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import tensorspan as ts
from tests.docs.pages import ROOT, blocks
from tests.formats.onnx.models import parsed

# Tests download nothing, so this has MiniLM's inputs and outputs. .ci/recorded uses the real one.
LIKE_MINILM = """g (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
    => (float[b, n, 384] last_hidden_state) {
    table = RandomNormal<shape = [8000, 384]>()
    last_hidden_state = Gather(table, input_ids)
}"""


@pytest.fixture
def require_drivers():
    """Skips the test, with a reason, if a page's code needs OpenCL and the machine has none."""

    def require(page):
        needs = any(re.search(r'(device\(|devices=\[)"opencl', x.code) for x in blocks(page))
        if needs and not any(device.backend == "opencl" for device in ts.list_devices()):
            pytest.skip(f"{page} needs an OpenCL driver")

    return require


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """Enters a folder that has the files which the manual supposes its reader to have."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shutil.copytree(ROOT / "tests/formats/from_tensorflow/builder", "saved_model")
    np.savez("inputs.npz", x=np.ones((2, 3), np.float32))
    with zipfile.ZipFile(ROOT / "tests/formats/from_arm.zip") as archive:
        name = min(name for name in archive.namelist() if name.endswith(".tosa"))
        (tmp_path / "model.tosa").write_bytes(archive.read(name))
    onnx.save(parsed(LIKE_MINILM), "model.onnx")
    hub = SimpleNamespace(hf_hub_download=lambda repository, name: "model.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)

    with ts.Graph().as_default() as graph:
        image = ts.placeholder(ts.float32, [None, None, None, 3], name="image")
        keep = ts.placeholder_with_default(1.0, [], name="keep")
        ts.multiply(ts.reduce_mean(image, [1, 2]), keep, name="logits")
    ts.train.write_graph(graph, ".", "model.pb", as_text=False)
    for name in ("image.npy", "a.npy"):
        np.save(name, np.ones((1, 4, 4, 3), np.float32))
    np.save("b.npy", np.float32(0.5))
    return tmp_path
