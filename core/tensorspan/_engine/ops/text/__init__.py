"""The ops on strings and tokens. The host runs them, and a string there is UTF-8 in `bytes`."""

from tensorspan._engine.ops.text import strings, vocabularies  # noqa: F401

__all__: list[str] = []
