"""The schedules: for each kind of kernel, the loops that spread its work over a GPU or a CPU.

A schedule is a function named `write_...`. It takes an empty `Body` and a `Kernel`, writes the
code, and sets the size of the launch. OpenCL runs that code once for each *work item*. The items of
a *work group* share local memory and can wait for each other at barriers. The CPU schedules have
one item in each group.
"""
