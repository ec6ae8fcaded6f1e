"""Writes the OpenCL C that computes one element, or one vector of elements, of a node.

A schedule writes a kernel's loops, and asks a `body.Body` for the values inside them.

- `writer` holds a kernel's lines, scopes and arguments, and `body` adds the values of nodes.
- `indexing` is the algebra of positions. `views` and `choices` use it for the movement ops.
- `operations` and `functions` hold the C for elementwise ops, and `c_types` the C for dtypes.
- `ptx` holds NVIDIA's matrix instructions.
"""
