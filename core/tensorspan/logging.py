"""`ts.logging`: a script's messages, through the standard logger named "tensorspan"."""

from __future__ import annotations

import logging as _logging
from logging import DEBUG, ERROR, FATAL, INFO, WARN

__all__ = [
    "DEBUG",
    "ERROR",
    "FATAL",
    "INFO",
    "WARN",
    "debug",
    "error",
    "fatal",
    "get_verbosity",
    "info",
    "log",
    "set_verbosity",
    "warn",
    "warning",
]

_logger = _logging.getLogger("tensorspan")
if not _logger.hasHandlers():
    _handler = _logging.StreamHandler()
    _handler.setFormatter(_logging.Formatter(_logging.BASIC_FORMAT))
    _logger.addHandler(_handler)

debug, info, warning, error = _logger.debug, _logger.info, _logger.warning, _logger.error
warn, fatal, log = warning, _logger.critical, _logger.log
get_verbosity = _logger.getEffectiveLevel


def set_verbosity(v: int | str) -> None:
    """Show the messages of this level and above."""
    _logger.setLevel(v)
