"""The engine: everything that users do not import. Any name in it may change."""
