"""Reverse-mode differentiation of graphs."""

__all__: list[str] = []
