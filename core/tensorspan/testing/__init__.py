"""The conformance suite, which checks a device against the reference backend.

See `docs/backends.md`.
"""

from tensorspan.testing.report import Report, Result
from tensorspan.testing.suite import TOPICS, assert_conforms, check_device

__all__ = ["TOPICS", "Report", "Result", "assert_conforms", "check_device"]
