"""The control ops."""

__all__: list[str] = []
