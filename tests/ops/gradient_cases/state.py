"""Gradient rows for the ops that read variables, and for the debugging ops."""

import numpy as np

import tensorspan as ts
from tensorspan._engine.ops.state import handles

_TABLE = np.random.default_rng(2).standard_normal((3, 2))


def through_a_variable(read):
    """A row for a linear read. The input is assigned to a variable, whose gradient it borrows."""

    def function(x):
        variable = ts.Variable(_TABLE, use_resource=True)
        with ts.control_dependencies([variable.assign(x)]):
            flat = ts.reshape(read(variable), [-1])
        total = ts.reduce_sum(flat * ts.cast(ts.range(ts.size(flat)), ts.float64))
        slope = ts.convert_to_tensor(ts.gradients(total, variable)[0])
        return total + ts.reduce_sum((x - ts.stop_gradient(x)) * slope)

    return function, [_TABLE]


CASES = {
    "read": through_a_variable(lambda v: v.read_value()),
    "gather": through_a_variable(lambda v: v.sparse_read([[2, 0], [2, 2]])),
    "gather_nd": through_a_variable(
        lambda v: handles.ResourceGatherNd(dtype=v.dtype)(v.handle, [[2, 0], [0, 1], [2, 0]])
    ),
    "check_numerics": (lambda x: ts.check_numerics(x, "x"), [_TABLE]),
    "print": (lambda x: ts.Print(x, [x], first_n=0), [_TABLE]),
}
