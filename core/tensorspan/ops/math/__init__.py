"""The math ops."""

__all__: list[str] = []
