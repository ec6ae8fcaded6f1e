"""The image ops."""

__all__: list[str] = []
