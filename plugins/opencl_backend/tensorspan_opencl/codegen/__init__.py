"""Writing OpenCL C for the value of a node at a position."""
