"""The nn ops."""

__all__: list[str] = []
