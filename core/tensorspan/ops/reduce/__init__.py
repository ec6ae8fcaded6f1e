"""The reduce ops."""

__all__: list[str] = []
