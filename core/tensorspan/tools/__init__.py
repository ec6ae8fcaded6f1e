"""Comparing devices and other engines, for their results and for their speed."""

from tensorspan.tools.benchmarking.formats import format_benchmark
from tensorspan.tools.benchmarking.results import Benchmark, Measurement
from tensorspan.tools.benchmarking.running import bench
from tensorspan.tools.comparing.comparison import compare, compare_model
from tensorspan.tools.comparing.culprit import Culprit
from tensorspan.tools.comparing.results import Comparison, DeviceResult

__all__ = [
    "Benchmark",
    "Comparison",
    "Culprit",
    "DeviceResult",
    "Measurement",
    "bench",
    "compare",
    "compare_model",
    "format_benchmark",
]
