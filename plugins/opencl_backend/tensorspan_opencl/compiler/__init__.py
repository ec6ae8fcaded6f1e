"""Compiles a program into a list of kernel launches, without calling the driver.

The passes run in this order:

1. `lowering` rewrites the program into the kinds of node that have a schedule, with the rules in
   `products`, `reductions` and `sorting`.
2. `inlining` groups the nodes into expressions, and `fusion` joins expressions into kernels.
3. `launches` has a schedule write each kernel. `merged_launches` lets kernels share a launch.
4. `templates` fills in a kernel's numbers, and names the kernel for its text.
5. `memory_plan` gives each stored value a buffer.
"""
