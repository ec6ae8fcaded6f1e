import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts

HERE = Path(__file__).parent


@pytest.fixture
def session():
    """Files are the same for every backend, so one will do."""
    with ts.Session(devices=["numpy"]) as opened:
        yield opened


@pytest.fixture
def files(tmp_path):
    """A copy of the stored files, which a test may damage."""
    for folder in ("from_tensorflow", "version_1"):
        shutil.copytree(HERE / folder, tmp_path / "files", dirs_exist_ok=True)
    return tmp_path / "files"


@pytest.fixture
def answers():
    """The input `x`, and what TensorFlow gave for it with each of its files."""
    stored = json.loads((HERE / "from_tensorflow" / "answers.json").read_text())
    return {key: np.float32(value) for key, value in stored.items()}


@pytest.fixture
def run_model():
    def run(model, **feeds):
        with ts.Session(graph=model.graph, devices=["numpy"]) as session:
            model.restore(session)
            return session.run(model.outputs, {model.inputs[k]: v for k, v in feeds.items()})

    return run
