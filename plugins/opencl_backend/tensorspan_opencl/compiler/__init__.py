"""From a program to a list of kernels: lowering, fusion and memory planning."""
