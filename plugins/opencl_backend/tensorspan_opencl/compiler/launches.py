"""Turns a lowered program into launches, each with its kernel's text and its arguments."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from tensorspan.backend import Array
from tensorspan.backend.sizes import Size, current
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, stored
from tensorspan_opencl.codegen.writer import ARGUMENT, ATOM, CONSTANT, Number
from tensorspan_opencl.compiler import merged_launches
from tensorspan_opencl.compiler.fusion import fuse
from tensorspan_opencl.compiler.inlining import find_expressions
from tensorspan_opencl.compiler.lowering import KernelGraph
from tensorspan_opencl.compiler.nodes import outline
from tensorspan_opencl.compiler.templates import Source, Template
from tensorspan_opencl.extents import stays_within
from tensorspan_opencl.schedules import radix, scan, scatter, sort, windows
from tensorspan_opencl.schedules.append import write_append
from tensorspan_opencl.schedules.attention_cpu import write_attention_cpu
from tensorspan_opencl.schedules.attention_gpu import write_attention_gpu
from tensorspan_opencl.schedules.attention_tensor import write_attention_tensor
from tensorspan_opencl.schedules.attention_thin import write_attention_thin
from tensorspan_opencl.schedules.bilinear_cpu import write_bilinear_cpu
from tensorspan_opencl.schedules.extremes_cpu import write_first_extreme
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.maps import write_map
from tensorspan_opencl.schedules.matmul_cpu import write_matmul_cpu
from tensorspan_opencl.schedules.matmul_double import write_matmul_double
from tensorspan_opencl.schedules.matmul_gpu import write_matmul_gpu
from tensorspan_opencl.schedules.matmul_tensor import write_matmul_tensor
from tensorspan_opencl.schedules.matvec_cpu import write_matvec_cpu
from tensorspan_opencl.schedules.matvec_gpu import write_matvec_gpu
from tensorspan_opencl.schedules.packed_matmul import write_packed_matmul
from tensorspan_opencl.schedules.reductions import write_reduction
from tensorspan_opencl.target import Target

# Larger arrays need 64-bit positions. The margin is there because a position may run a little past
# the end of an array before it is checked.
_LARGEST_FOR_INT = 2**31 - 2**24
_MANY_REPEATS = 4
_SMALL = 2**15


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One call of a kernel."""

    name: str
    template: Template
    constants: tuple[Number, ...]
    """The numbers for the holes in the template."""
    arguments: tuple[Array | Number, ...]
    writes: tuple[Array, ...]
    groups: int
    group_size: int
    is_small: bool
    """Whether the kernel does so little work that compiling its numbers in gains nothing."""
    nodes: tuple[int, ...] = ()
    """The positions in `Program.nodes` of the nodes that the kernel computes."""

    def source(self) -> Source:
        """Return the complete text of the kernel."""
        return self.template.fill(self.constants)


def _write_matmul(body: Body, kernel: Kernel) -> None:
    """Write a matmul with the schedule that suits the tile that lowering chose."""
    tile = kernel.first.attrs["tile"]
    if tile is None:
        write_matmul_cpu(body, kernel)
    elif tile.uses_tensor_cores:
        write_matmul_tensor(body, kernel, tile)
    elif tile.uses_double_cores:
        write_matmul_double(body, kernel, tile)
    else:
        write_matmul_gpu(body, kernel, tile)


def _write_reduction(body: Body, kernel: Kernel) -> None:
    if (pixels := windows.pixels_together(kernel, body.target)) > 1:
        windows.write_windows(body, kernel, pixels)
    else:
        write_reduction(body, kernel)


def _write_matvec(body: Body, kernel: Kernel) -> None:
    (write_matvec_gpu if body.target.gpu else write_matvec_cpu)(body, kernel)


def _write_attention(body: Body, kernel: Kernel) -> None:
    """Write attention with the schedule that lowering chose."""
    schedules = {
        "cpu": write_attention_cpu,
        "gpu": write_attention_gpu,
        "tensor": write_attention_tensor,
        "thin": write_attention_thin,
    }
    schedules[kernel.first.attrs["tile"].schedule](body, kernel)


_SCHEDULES: dict[str, Callable[[Body, Kernel], None]] = {
    "map": write_map,
    "reduce": _write_reduction,
    "matmul": _write_matmul,
    "matvec": _write_matvec,
    "append": write_append,
    "attention": _write_attention,
    "bilinear": write_bilinear_cpu,
    "first_extreme": write_first_extreme,
    "packed_matmul": write_packed_matmul,
    "scan": scan.write_scan,
    "sort_runs": sort.write_sort_runs,
    "merge_runs": sort.write_merge_runs,
    "count_digits": radix.write_count_digits,
    "place_digits": radix.write_place_digits,
    "scatter": scatter.write_scatter,
    "scatter_sorted": scatter.write_scatter_sorted,
}


def plan_launches(graph: KernelGraph, target: Target) -> list[Launch]:
    """Fuse the nodes of `graph` into kernels, write their code, and return the launches."""
    launches = []
    # The layers of a model repeat the same levels, so the code for each is written only once.
    written: dict[Hashable, tuple[list[Array], list[tuple[Launch, list[Array]]]]] = {}
    for level in fuse(find_expressions(graph.outputs, target), graph.outputs, target):
        arrays, structure = _structure(level)
        if structure not in written:
            written[structure] = arrays, _write_level(level, graph.sizes, target)
        originals, models = written[structure]
        own: dict[Array, Array] = dict(zip(originals, arrays, strict=True))
        for launch, nodes in models:
            arguments = tuple(own[x] if isinstance(x, Array) else x for x in launch.arguments)
            places = {bisect.bisect(graph.id_limits, own[x].id) for x in nodes}
            positions = sorted({min(place, len(graph.id_limits) - 1) for place in places})
            writes = tuple(own[x] for x in launch.writes)
            launches.append(
                replace(launch, arguments=arguments, writes=writes, nodes=tuple(positions))
            )
    return _with_repeats_shared(launches, target)


def _structure(level: Sequence[Kernel]) -> tuple[list[Array], Hashable]:
    """Return the arrays of `level`, and a key that is equal for levels that need the same code."""
    nodes = (node for kernel in level for node in kernel.nodes)
    place, values = outline(nodes, (array for kernel in level for array in kernel.reads))

    def places(some: Iterable[Array]) -> tuple[int, ...]:
        return tuple(place[array] for array in some)

    kernels: tuple[object, ...] = tuple(
        (x.kind, frozenset(places(x.reads)), *map(places, [x.writes, x.roots, *x.roots.values()]))
        for x in level
    )
    return list(place), (values, kernels)


def _write_level(
    level: Sequence[Kernel], symbols: Sequence[Size], target: Target
) -> list[tuple[Launch, list[Array]]]:
    """Write the kernels of `level`. Return its launches, each with the nodes that it computes."""
    pieces = merged_launches.pieces_for(level, target)
    for kernel, body in pieces:
        _SCHEDULES[kernel.kind](body, kernel)
    return [
        (_launch(batch, symbols), [node for kernel, _ in batch for node in kernel.nodes])
        for batch in merged_launches.batches(pieces, target)
    ]


def _with_repeats_shared(launches: Sequence[Launch], target: Target) -> list[Launch]:
    """Let launches that differ only in their numbers share one kernel, and so one build.

    An unrolled loop gives many such launches. The numbers that differ become arguments. In a
    launch that is not small, only offsets may differ, and only if that saves many builds.
    """
    repeats: defaultdict[tuple[Template, tuple[Number, ...] | None], list[int]] = defaultdict(list)
    for i, x in enumerate(launches):
        compiled_in = None if x.is_small else x.template.without_offsets(x.constants)
        repeats[x.template, compiled_in].append(i)
    shared = list(launches)
    for (template, compiled_in), places in repeats.items():
        variants = places if compiled_in is None else {launches[i].constants for i in places}
        if len(variants) < _MANY_REPEATS:
            continue
        general, kept, passed = template.for_all([launches[i].constants for i in places])
        for i in places if len(general.parameters) <= target.max_arguments else ():
            numbers = launches[i].constants
            shared[i] = replace(
                launches[i],
                template=general,
                constants=tuple(numbers[j] for j in kept),
                arguments=(*launches[i].arguments, *(numbers[j] for j in passed)),
            )
    return shared


def _launch(pieces: Sequence[merged_launches.Piece], symbols: Sequence[Size]) -> Launch:
    """Finish the text of the kernels that share one launch, and list its arguments."""
    kernels, bodies = zip(*pieces, strict=True)
    whole = merged_launches.side_by_side(bodies)
    nodes = [node for kernel in kernels for node in kernel.nodes]
    arrays = itertools.chain(nodes, *(kernel.reads for kernel in kernels))
    text = "\n".join([*("  " + x.declaration for x in whole.local_arrays.values()), *whole.lines])
    # A stride or a gap may be larger than any array, if no second element ever uses it.
    strides = [abs(int(value)) for kind, value in CONSTANT.findall(text) if kind == INDEX]
    extents = dict.fromkeys([*(x.size for x in arrays), *strides])
    # A CPU turns only 64-bit positions into pointers that it steps, which a product's loop needs.
    is_stepped = not whole.target.gpu and kernels[0].is_product
    fits = not is_stepped and max(map(current, extents)) <= _LARGEST_FOR_INT
    index = "int" if fits and all(stays_within(x, _LARGEST_FOR_INT) for x in extents) else "long"
    text = text.replace(INDEX, index)

    # Parameters are named in the order of their first use, so that equal work gives equal text.
    names = {key: f"p{i}" for i, key in enumerate(dict.fromkeys(ARGUMENT.findall(text)))}
    written = set().union(*(body.written for body in bodies))
    arguments: list[Array | Number] = []
    parameters = []
    for key, name in names.items():
        argument = whole.arguments[key]
        if isinstance(argument, Number):
            argument = Number(argument.type.replace(INDEX, index), argument.value)
            parameters.append(f"{argument.type} {name}")
        else:
            access = "" if argument in written else "const "
            parameters.append(f"__global {access}{stored(argument.dtype)} *restrict {name}")
        arguments.append(argument)
    atoms = {atom: f"z{i}" for i, atom in enumerate(dict.fromkeys(ATOM.findall(text)))}
    parameters += (f"u{index} {name}" for name in atoms.values())
    arguments += (Number(f"u{index}", symbols[0].symbols.size((((x,), 1),))) for x in atoms)
    text = ATOM.sub(lambda match: atoms[match[1]], text)

    parts = CONSTANT.split(ARGUMENT.sub(lambda match: names[match[1]], text))
    helpers = tuple(dict.fromkeys(text for body in bodies for text in body.operations.helpers))
    kind = "+".join(dict.fromkeys(kernel.kind for kernel in kernels))
    return Launch(
        name=f"{kind} {list(kernels[0].writes[-1].shape)}",
        template=Template(tuple(parts[::3]), tuple(parameters), helpers, whole.group_size),
        constants=tuple(map(Number, parts[1::3], map(int, parts[2::3]))),
        arguments=tuple(arguments),
        writes=tuple(array for kernel in kernels for array in kernel.writes),
        groups=whole.groups,
        group_size=whole.group_size,
        is_small=all(not x.is_product and x.visits <= _SMALL for x in kernels),
    )
