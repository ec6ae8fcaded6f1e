"""The debug ops."""

__all__: list[str] = []
