"""The ops on strings and tokens. The host runs them, and a string there is UTF-8 in `bytes`."""

from tensorspan._engine.ops.text import (  # noqa: F401
    conversions,
    editing,
    hashing,
    patterns,
    strings,
    tokens,
    vocabularies,
    vocabulary_files,
)

__all__: list[str] = []
