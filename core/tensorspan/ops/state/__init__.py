"""The state ops."""

__all__: list[str] = []
