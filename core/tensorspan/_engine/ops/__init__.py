"""The graph ops, one package per family. Each op's Python function sits beside its class.

A module's `__all__` lists its public functions, and a public namespace takes them with `import *`.
A family's `__init__.py` imports each of its modules, which registers their ops and lets other
families call their functions, as in `array.reshape(...)`.
"""
