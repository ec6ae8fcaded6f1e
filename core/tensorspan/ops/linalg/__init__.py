"""The linalg ops."""

__all__: list[str] = []
