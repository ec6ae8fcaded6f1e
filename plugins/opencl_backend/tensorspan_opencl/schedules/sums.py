"""Writes the steps of sums of floats, and keeps long ones accurate.

A float32 total stops growing once it is 2^24 times the size of a term, and it drifts long before
that. So no kernel adds much more than `LONGEST_SUM` terms one after another in the plain way.
Reductions, scans and matmuls cut their axis into parts. A scatter learns only at run time which
terms belong together, so it compensates for its rounding errors instead.
"""

from __future__ import annotations

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, vector

LONGEST_SUM = 2**15


def add_compensated(body: Body, total: Term, excess: Term, term: Term) -> None:
    """Write one step of Kahan's summation, which updates the float variables `total` and `excess`.

    `excess` is how much rounding has added to `total`. It is taken off the next term.
    """
    kind = vector("float", total.width)
    corrected = body.declare(kind, f"{term} - {excess}")
    new = body.declare(kind, f"{total} + {corrected}")
    body.line(
        f"{excess} = {new} - {total} - {corrected};",
        # Otherwise the next step would turn an infinite total into NaN.
        f"{excess} = fabs({excess}) < INFINITY ? {excess} : ({kind})(0);",
        f"{total} = {new};",
    )


def add_products(body: Body, *terms: tuple[object, object, object]) -> None:
    """For each total and two factors, add their product to the total."""
    with body.block():
        body.line("#pragma OPENCL FP_CONTRACT ON", *(f"{x} += {a} * {b};" for x, a, b in terms))
