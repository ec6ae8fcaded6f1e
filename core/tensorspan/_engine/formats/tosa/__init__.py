"""Arm's TOSA 1.0 files."""

from tensorspan._engine.formats.tosa.building import INPUTS, OUTPUTS, read_tosa

__all__ = ["INPUTS", "OUTPUTS", "read_tosa"]
