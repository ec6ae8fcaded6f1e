"""Writing JSON that any parser reads."""

from __future__ import annotations

import json
import math
from typing import Any


def as_json(data: Any) -> str:
    """Return `data` as indented JSON. That has no infinity or NaN, so those become strings."""
    return json.dumps(_finite(data), indent=2)


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
