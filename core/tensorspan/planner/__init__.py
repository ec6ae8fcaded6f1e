"""The passes from a graph to the programs that run it. `docs/architecture.md` gives their order."""
