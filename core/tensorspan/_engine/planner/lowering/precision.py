"""Running the heavy work of a float32 stage in a 16-bit type."""

from __future__ import annotations

from tensorspan import dtypes
from tensorspan.dtypes import DType, NumpyDType
from tensorspan.errors import require


def narrow_type(precision: str | DType | None) -> NumpyDType | None:
    """Return the 16-bit type that a session's `precision` names, or None if it asks for none."""
    name = precision.name if isinstance(precision, DType) else precision
    require(
        name in (None, "float32", "float16", "bfloat16"),
        f"precision must be 'float16', 'bfloat16' or 'float32', not {precision!r:.60}",
    )
    return None if name in (None, "float32") else dtypes.as_dtype(name).numpy
