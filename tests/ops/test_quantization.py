"""Fake quantisation sends a value between two levels where TensorFlow sends it."""

import pytest

from tests.recorded import probe
from tests.recorded.compare import assert_as_recorded


@pytest.mark.parametrize("line", probe.lines("quantization"))
def test_as_tensorflow_rounds(line, device):
    assert_as_recorded("quantization", line, device)
