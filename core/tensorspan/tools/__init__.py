"""Comparing devices, for their results and for their speed."""

from tensorspan.tools.comparing.comparison import Comparison, DeviceResult, compare
from tensorspan.tools.comparing.culprit import Culprit

__all__ = ["Comparison", "Culprit", "DeviceResult", "compare"]
