"""The graph ops, one package per family. Each op's Python function sits beside its class."""
