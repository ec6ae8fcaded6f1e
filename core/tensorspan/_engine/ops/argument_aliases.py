"""Arguments that TensorFlow takes under more than one name."""

from __future__ import annotations

from typing import Any

from tensorspan.errors import require


def either(default: Any = None, **aliases: Any) -> Any:
    """The value of whichever of the `aliases` was given."""
    given = {name: value for name, value in aliases.items() if value is not None}
    require(len(given) <= 1, f"give only one of {' and '.join(given)}")
    return next(iter(given.values()), default)
