"""The lists ops."""

__all__: list[str] = []
