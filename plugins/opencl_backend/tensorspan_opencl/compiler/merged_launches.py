"""Merges independent kernels into one launch, in which each has its own range of work groups.

Kernels that use no local memory can always be merged. A small matmul leaves most of a GPU idle, so
other small kernels join it even if they do use local memory. The three gradients of a dense layer
run together in this way. So do matmuls that have the same tile and little work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX
from tensorspan_opencl.codegen.writer import ATOM, CONSTANT, LocalArray, Writer, constant
from tensorspan_opencl.extents import is_symbolic, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.tiles import Tile
from tensorspan_opencl.target import Target

Piece = tuple[Kernel, Body]
"""A kernel, and the body that holds its code."""

_MAX_LINES = 1000
_BRIEF_PRODUCTS = 2**22
_LIGHT_GROUP, _LIGHT_SIZE = 128, 2**18


def _is_light(kernel: Kernel) -> bool:
    """Whether `kernel` needs so little of a GPU that it can run beside a small matmul."""
    if kernel.kind == "matmul":
        return bool(kernel.first.attrs["tile"] and kernel.first.attrs["tile"].is_light)
    # A scan that looks back has parts that were measured for a whole group.
    is_bound = kernel.kind == "scan" and kernel.first.attrs["looks_back"]
    return not (kernel.is_product or is_bound) and kernel.visits <= _LIGHT_SIZE


def pieces_for(level: Sequence[Kernel], target: Target) -> list[Piece]:
    """Pair each kernel with an empty body. Those that join a small matmul get small groups."""
    has_light_matmul = any(kernel.kind == "matmul" and _is_light(kernel) for kernel in level)
    light = replace(target, group_size=min(target.group_size, _LIGHT_GROUP))
    return [
        (x, Body(light if has_light_matmul and _is_light(x) else target, x.reads)) for x in level
    ]


def batches(pieces: Iterable[Piece], target: Target) -> list[list[Piece]]:
    """Sort the pieces of one level into batches, each of which becomes one launch."""
    alone, light, plain = [], [], []
    by_tile: defaultdict[Tile | None, list[Piece]] = defaultdict(list)
    for piece in pieces:
        kernel, body = piece
        if body.target != target:
            light.append(piece)
        elif kernel.kind == "matmul" and _is_brief(kernel, body):
            by_tile[kernel.first.attrs["tile"]].append(piece)
        elif body.local_arrays or kernel.is_product or kernel.kind == "bilinear":
            alone.append([piece])
        else:
            plain.append(piece)
    return alone + [x for each in (*by_tile.values(), light, plain) for x in _packed(each, target)]


def _is_brief(matmul: Kernel, body: Body) -> bool:
    """Whether a matmul leaves most of a GPU idle, or takes a CPU as long as a few launches."""
    if body.target.gpu:
        return 2 * typical(body.groups) <= body.target.units
    return typical(matmul.first.size * matmul.first.operands[0].shape[-1]) <= _BRIEF_PRODUCTS


def _packed(pieces: Iterable[Piece], target: Target) -> list[list[Piece]]:
    """Fill launches with `pieces`, within the limits on arguments, lines and local memory."""
    packs: list[list[Piece]] = []
    arguments = lines = 0
    for kernel, body in pieces:
        # A piece takes one more argument for its count of groups, and its constants may become
        # arguments too.
        text = "".join([*body.lines, constant(body.groups) * is_symbolic(body.groups)])
        own = len(body.arguments) + 1 + len({*CONSTANT.findall(text), *ATOM.findall(text)})
        arguments, lines = arguments + own, lines + len(body.lines)
        is_full = arguments > target.max_arguments or lines > _MAX_LINES
        room = max(target.local_bytes - 1, _local_bytes([body]))
        if not packs or is_full or _local_bytes([body, *(x for _, x in packs[-1])]) > room:
            packs.append([])
            arguments, lines = own, len(body.lines)
        packs[-1].append((kernel, body))
    return packs


def _local_arrays(bodies: Iterable[Body]) -> dict[str, LocalArray]:
    """Return the largest local array of each name.

    The bodies can share it, since each work group runs only one of them.
    """
    return dict(sorted(pair for body in bodies for pair in body.local_arrays.items()))


def _local_bytes(bodies: Iterable[Body]) -> int:
    return sum(x.size for x in _local_arrays(bodies).values())


def side_by_side(bodies: Sequence[Body]) -> Writer:
    """Join `bodies` into one kernel, in which each work group runs one of them."""
    whole = Writer(bodies[0].target)
    whole.groups, whole.group_size = 0, max(body.group_size for body in bodies)
    whole.local_arrays = _local_arrays(bodies)
    # The masks change no value. They show the compiler that neither is negative, which speeds up
    # division.
    item = f"get_local_id(0) & {whole.group_size - 1}"
    whole.line(f"{INDEX} group = get_group_id(0) & INT_MAX, item = {item};")
    for body in bodies:
        whole.groups += body.groups
        whole.arguments |= body.arguments
        # A body may want a smaller group than the launch has. Its spare items must still reach
        # every barrier, so they repeat the work of the others.
        spare = [f"  item &= {body.group_size - 1};"] * (body.group_size < whole.group_size)
        if body is bodies[-1]:
            whole.lines += spare + body.lines
            break
        groups = whole.argument(body.groups)
        with whole.block(f"if (group < {groups})"):
            whole.lines += ("  " + line for line in spare + body.lines)
            whole.line("return;")
        whole.line(f"group -= {groups};")
    return whole
