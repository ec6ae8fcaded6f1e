"""Making text from a file safe to show."""

from __future__ import annotations


def printable(text: str) -> str:
    """`text` with each control character, such as an escape or a line end, spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
