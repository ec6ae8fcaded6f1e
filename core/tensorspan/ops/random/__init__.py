"""The random ops."""

__all__: list[str] = []
