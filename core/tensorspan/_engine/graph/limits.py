"""The limits that hold for every graph, whether a program builds it or a file holds it."""

from __future__ import annotations

from tensorspan.errors import ResourceExhaustedError

RANK = 32
"""The number of a tensor's axes. A lowering may double them, and numpy allows 64."""
FUNCTION_DEPTH = 100
"""How deep calls, branches and loop bodies may nest. Each level takes some of Python's stack."""
GRADIENT_DEPTH = 64
"""The same, where a gradient passes through them, which takes more of the stack."""
NESTING = 100
"""How deep lists, tuples and dicts of tensors may nest, and the messages of a file."""


def check(amount: int, limit: int, what: str) -> None:
    """Refuse an amount that is above its limit. `what` is the subject of the error's sentence."""
    if amount > limit:
        raise ResourceExhaustedError(f"{what} is {amount:,}, above the limit of {limit:,}")


def deeper(depth: int) -> int:
    """The depth of the items of a list, tuple or dict that is itself at `depth`."""
    check(depth + 1, NESTING, "the depth of nested lists, tuples and dicts")
    return depth + 1
