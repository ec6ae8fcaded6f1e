"""The passes from a graph to a routine. `build_routine` runs them in order."""
