"""Writes the ops that decide at run time which element they read, such as pad, concat and gather.

Each function in `CHOICES` returns the node's value at a position. If the lanes of a vector might
decide differently, it writes nothing and returns None. `Body` then calls it for one lane at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tensorspan.backend import Array, is_float
from tensorspan.backend.sizes import minimum
from tensorspan_opencl.codegen.c_types import Term, convert, literal, register, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, ravel, unravel, variable
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import is_single

if TYPE_CHECKING:
    from tensorspan_opencl.codegen.body import Body

_PHILOX = """uint4 philox(uint block, uint k0, uint k1, uint c2, uint c3) {
  uint4 c = (uint4)(block, 0, c2, c3);
  for (int i = 0; i < 10; i++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    ulong p = (ulong)c.x * 0xD2511F53u, q = (ulong)c.z * 0xCD9E8D57u;
    c = (uint4)((uint)(q >> 32) ^ c.y ^ k0, (uint)q, (uint)(p >> 32) ^ c.w ^ k1, (uint)p);
  }
  return c;
}"""


def _shared(body: Body, coordinate: Index, *limits: int) -> Index | None:
    """Return the first lane's `coordinate`, if all lanes are on the same side of each limit.

    The result is None if a limit might fall inside the vector.
    """
    width = body.width(coordinate)
    if width == 1:
        return coordinate
    first = coordinate.first_lane()
    if first is not None and all((first - limit).is_multiple_of(width) for limit in limits):
        return first
    return None


def _within(body: Body, coordinate: Index, size: int) -> Index:
    """Return `coordinate` in a form whose bounds are `range(size)`.

    The caller has tested that it is in that range. Tight bounds let the index algebra drop
    divisions.
    """
    if is_single(size):
        return Index()
    if (coordinate.is_at_least(0) and coordinate.is_below(size)) or body.width(coordinate) > 1:
        return coordinate
    return body.variable(body.text(coordinate), size)


def _read_if_spaced(
    body: Body, node: Array, position: Index, at: list[Index], gaps: list[int], filler: Term
) -> Term | None:
    """Read the node's operand at the coordinates `at / gaps`.

    The result is `filler` wherever a quotient is not a whole number, or is outside the operand.
    """
    source = node.operands[0]
    tests, coordinates = [], []
    for spaced, gap, size in zip(at, gaps, source.shape, strict=True):
        coordinate, remainder = divmod(spaced, gap)
        coordinates.append(coordinate)
        if remainder != Index():
            tests.append((_shared(body, remainder, 1), "== 0"))
        if not coordinate.is_at_least(0):
            tests.append((_shared(body, coordinate, 0), ">= 0"))
        if not coordinate.is_below(size):
            tests.append((_shared(body, coordinate, size), f"< {constant(size)}"))
    conditions = [(index, test) for index, test in tests if index is not None]
    if len(conditions) < len(tests):
        return None
    width = body.width(position)
    result = body.declare(register(node.dtype, width), widen(filler, node.dtype, width), width)
    condition = " && ".join(f"{body.text(index)} {test}" for index, test in conditions)
    with body.block(f"if ({condition or 1})"):
        inside = [_within(body, *pair) for pair in zip(coordinates, source.shape, strict=True)]
        body.assign(result, source, ravel(inside, source.shape))
    return result


def _pad(body: Body, node: Array, position: Index) -> Term | None:
    """Read the operand's element, or the filler if the position is in the padding."""
    starts = zip(unravel(position, node.shape), node.attrs["before"], strict=True)
    at = [coordinate - before for coordinate, before in starts]
    gaps = [between + 1 for between in node.attrs["between"]]
    return _read_if_spaced(body, node, position, at, gaps, body.value(node.operands[1], Index()))


def _spread(body: Body, node: Array, position: Index) -> Term | None:
    """Read what one tap of a window adds to one pixel in `fold`, or 0 if no window puts it there.

    The node's shape is [N, H, W, *window, C]. Its sum over the window's axes is the folded image.
    """
    at = unravel(position, node.shape)
    for axis, dilation in enumerate(node.attrs["dilations"], 1):
        at[axis] -= at[axis + 2] * dilation
    gaps = [1, *node.attrs["strides"], 1, 1, 1]
    return _read_if_spaced(body, node, position, at, gaps, Term(literal(register(node.dtype), 0)))


def _concat(body: Body, node: Array, position: Index) -> Term | None:
    """Read from the operand that covers the position."""
    axis, at = node.attrs["axis"], unravel(position, node.shape)
    ends = list(itertools.accumulate(x.shape[axis] for x in node.operands))
    shared = _shared(body, at[axis], *ends[:-1])
    if shared is None:
        return None
    width, place = body.width(position), body.text(shared)
    reached = [
        (operand, end)
        for operand, end in zip(node.operands, ends, strict=True)
        if not (at[axis].is_at_least(end) or at[axis].is_below(end - operand.shape[axis]))
    ]
    result = body.declare(register(node.dtype, width), 0, width)
    for number, (operand, end) in enumerate(reached):
        test = f"if ({place} < {constant(end)})" if number < len(reached) - 1 else ""
        with body.block(("else " * (number > 0) + test).strip()):
            size = operand.shape[axis]
            inside = [*at[:axis], _within(body, at[axis] - (end - size), size), *at[axis + 1 :]]
            body.assign(result, operand, ravel(inside, operand.shape))
    return result


def _gather(body: Body, node: Array, position: Index) -> Term | None:
    """Read the source at an index that is loaded at run time, and clamped into range."""
    (source, indices), axis = node.operands, node.attrs["axis"]
    at, after = unravel(position, node.shape), axis + indices.rank
    which = ravel(at[axis:after], indices.shape)
    if body.width(which) > 1:
        return None
    size, kind = source.shape[axis], register(indices.dtype)
    key = (indices, which, "clamped", size)
    if key not in body.known:
        reachable = minimum(size, 2 ** (8 * indices.dtype.itemsize - 1))
        last = body.argument(reachable - 1, kind, key=f"last{node.id}")
        clamped = f"clamp({body.value(indices, which)}, ({kind})0, {last})"
        body.known[key] = body.variable(clamped, size)
    return body.value(source, ravel([*at[:axis], body.known[key], *at[after:]], source.shape))


def _random_bits(body: Body, node: Array, position: Index) -> Term | None:
    """Compute one word of a Philox block, or all four words as a vector."""
    block, word = divmod(position, 4)
    width = body.width(position)
    if body.width(block) > 1 or (width > 1 and word != variable(LANE, 4)):
        return None
    if (node, block, "words") not in body.known:
        body.operations.helpers[_PHILOX] = None
        state = ", ".join(body.value(node.operands[0], Index(offset=i)).text for i in range(4))
        body.known[node, block, "words"] = body.declare(
            "uint4", f"philox({body.text(block)}, {state})", 4
        )
    words: Term = body.known[node, block, "words"]
    if width > 1:
        return words
    i = body.integer(body.text(word))
    choice = f"{i} == 0 ? {words}.x : {i} == 1 ? {words}.y : {i} == 2 ? {words}.z : {words}.w"
    return body.declare("uint", choice)


def _field(body: Body, packed: Array, leading: list[Index], number: Index, bits: int) -> str:
    """Return the C for field `number` of a row of bytes, as a float."""
    byte, field = divmod(number, 8 // bits)
    value = body.value(packed, ravel([*leading, byte], packed.shape))
    return f"(float)({value} >> ({body.text(field * bits)}) & {2**bits - 1})"


def zero_point(body: Body, given: Sequence[Array], bits: int, row: Index, block: Index) -> str:
    """Return the C for the zero point of a block of packed weights. One array may be `given`."""
    if not given:
        return literal("float", 2 ** (bits - 1))
    if is_float(given[0].dtype):
        return body.value(given[0], ravel([row, block], given[0].shape)).text
    return _field(body, given[0], [row], block, bits)


def _dequantize(body: Body, node: Array, position: Index) -> Term | None:
    """Expand weights of a `packed_matmul`. The node's shape is [N, blocks, block length]."""
    (packed, scales, *given), bits = node.operands, node.attrs["bits"]
    row, block, number = unravel(position, node.shape)
    width = body.width(position)
    first = number if width == 1 else number.first_lane()
    if first is None or max(body.width(row), body.width(block)) > 1:
        return None
    fields = (_field(body, packed, [row, block], first + i, bits) for i in range(width))
    kind, zero = register(node.dtype, width), zero_point(body, given, bits, row, block)
    scale = body.value(scales, ravel([row, block], scales.shape))
    return body.declare(kind, f"(({kind})({', '.join(fields)}) - {zero}) * {scale}", width)


def _pairs(body: Body, node: Array, position: Index) -> Term | None:
    """Read two neighbours of a stored int16 array as one int32."""
    if body.width(position) > 1:
        return None
    body.reads.append((node.operands[0], position * 2))
    words = f"((__global const int *){body.buffer(node.operands[0])})"
    return body.declare("int", f"{words}[{body.text(position)}]")


def _pair(body: Body, node: Array, position: Index) -> Term:
    """Join two floats that are small whole numbers, as the halves of an int32."""
    width = body.width(position)
    low, high = (
        convert(widen(body.value(x, position), x.dtype, width), "int", width) for x in node.operands
    )
    return body.declare(register(node.dtype, width), f"({low} & 0xffff) + {high} * 0x10000", width)


CHOICES: dict[str, Callable[[Body, Array, Index], Term | None]] = {
    "pad": _pad,
    "spread": _spread,
    "concat": _concat,
    "dequantize": _dequantize,
    "gather": _gather,
    "pair": _pair,
    "pairs": _pairs,
    "random_bits": _random_bits,
}
