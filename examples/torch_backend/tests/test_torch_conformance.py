import pytest
from tensorspan_torch import TorchBackend

from tensorspan import testing


@pytest.mark.parametrize("topic", testing.TOPICS)
@pytest.mark.parametrize("device", TorchBackend().devices(), ids=lambda device: device.type)
def test_conformance(device, topic):
    testing.assert_conforms(device, [topic])
