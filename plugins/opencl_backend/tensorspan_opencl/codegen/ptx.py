"""NVIDIA's matrix instructions, as C macros that hold inline PTX assembly.

The fastest instructions exist only for the PTX target `sm_90a`, which cannot be requested from the
OpenCL compiler. So the macros write them as PTX comments. The driver's binary is PTX text, and
`uncommented` edits that text into a second binary, which is then built.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan.backend import is_bfloat16
from tensorspan_opencl.codegen.c_types import DType
from tensorspan_opencl.codegen.writer import LocalArray, Writer

_HIDDEN = "//sm_90a "
_TYPES = 'f32." type "." type "'


def needs_second_build(source: str) -> bool:
    """Whether `source` has instructions that work only after `uncommented` has run."""
    return _HIDDEN in source


def is_assembly(helper: str) -> bool:
    """Whether one of a kernel's helpers is a macro of this module."""
    return "__asm__" in helper


def uncommented(binary: bytes) -> bytes:
    """Return the PTX `binary` with its hidden instructions enabled, and `sm_90a` as its target."""
    return binary.replace(_HIDDEN.encode(), b"").replace(b".target sm_90,", b".target sm_90a,")


def _macro(head: str, code: str, results: Sequence[str] = (), operands: Sequence[str] = ()) -> str:
    """Return the definition of a C macro that runs the PTX `code`."""
    lists = f"{', '.join(results)} : {', '.join(operands)}"
    return f'#define {head} __asm__ volatile("{code}" : {lists} : "memory")'


def _registers(first: int, count: int) -> str:
    """Return a PTX vector of `count` operands, such as {%4, %5}."""
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _each(constraint: str, array: str, count: int) -> list[str]:
    """Return the assembly operands for the first `count` elements of a C array."""
    return [f'"{constraint}"({array}[{i}])' for i in range(count)]


_LOCAL = '"r"((uint)(size_t)({}))'.format

COPIES = (
    _macro(
        "COPY_CHUNK(to, from, exists)",
        "cp.async.cg.shared.global [%0], [%1], 16, %2;",
        operands=[_LOCAL("to"), '"l"((ulong)(from))', '"r"((exists) ? 16 : 0)'],
    ),
    _macro("END_COPIES()", "cp.async.commit_group;"),
    _macro("AWAIT_COPIES(pending)", 'cp.async.wait_group " #pending ";'),
    _macro("SWAP_WITH_ITEM(x, bits)", 'shfl.sync.bfly.b32 %0, %0, " #bits ", 31, -1;', ['"+f"(x)']),
)
"""Macros that copy 16 bytes to local memory in the background, and one that swaps a float between
work items whose numbers differ in `bits`.
"""

WARP_PRODUCTS = (
    _macro(
        "LOAD_BLOCK(r, row, how)",
        f'ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {_registers(0, 4)}, [%4];',
        _each("=r", "r", 4),
        [_LOCAL("row")],
    ),
    _macro(
        "MULTIPLY(sums, a, b, type)",
        f"mma.sync.aligned.m16n8k16.row.col.{_TYPES}.f32 "
        f"{_registers(0, 4)}, {_registers(4, 4)}, {_registers(8, 2)}, {_registers(0, 4)};",
        _each("+f", "(sums)", 4),
        _each("r", "(a)", 4) + _each("r", "(b)", 2),
    ),
)
"""Macros with which a warp of 32 work items multiplies matrices that it holds in registers."""

DOUBLE_PRODUCT = _macro(
    "MULTIPLY_DOUBLES(sums, a, b)",
    "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
    f"{_registers(0, 4)}, {_registers(4, 2)}, {_registers(6, 1)}, {_registers(0, 4)};",
    _each("+d", "sums", 4),
    ['"d"(a.x)', '"d"(a.y)', '"d"(b)'],
)
"""The same for float64, from compute capability 9.0 on."""

SOFTMAX = (
    _macro("POWER_OF_TWO(x)", "ex2.approx.ftz.f32 %0, %0;", ['"+f"(x)']),
    _macro(
        "ROUND_PAIR(pair, low, high, type)",
        'cvt.rn." type "x2.f32 %0, %2, %1;',
        ['"=r"(pair)'],
        ['"f"(low)', '"f"(high)'],
    ),
)
"""Macros that turn scores into weights of 16 bits."""

WARP_GROUPS = (
    _macro(
        "RESERVE_LOCAL(address, bytes)",
        _HIDDEN + '{ .shared .align 1024 .b8 slices[" #bytes "]; mov.u32 %0, slices; }',
        ['"=r"(address)'],
    ),
    _macro("PUBLISH_COPIES()", _HIDDEN + "fence.proxy.async.shared::cta;"),
    _macro("BEGIN_PRODUCTS()", _HIDDEN + "wgmma.fence.sync.aligned;"),
    _macro("END_PRODUCTS()", _HIDDEN + "wgmma.commit_group.sync.aligned;"),
)
"""The macros that go with `warp_group_products` of any size."""


def warp_group_products(columns: int) -> tuple[str, ...]:
    """Return the macros with which 128 work items multiply matrices in the background.

    One product takes a [64, 16] matrix, from local memory or from registers, and a [16, `columns`]
    matrix from local memory.
    """
    count = columns // 2
    sums = _each("+f", "(sums)", count)
    product = f"{_HIDDEN}wgmma.mma_async.sync.aligned.m64n{columns}k16.{_TYPES} "
    product += _registers(0, count)
    return (
        _macro(
            f"MULTIPLY_{columns}(sums, a, b, turn_a, turn_b, type)",
            f'{product}, %{count}, %{count + 1}, 1, 1, 1, " #turn_a ", " #turn_b ";',
            sums,
            ['"l"(a)', '"l"(b)'],
        ),
        _macro(
            f"MULTIPLY_REGISTERS_{columns}(sums, a, b, turn_b, type)",
            f'{product}, {_registers(count, 4)}, %{count + 4}, 1, 1, 1, " #turn_b ";',
            sums,
            [*_each("r", "(a)", 4), '"l"(b)'],
        ),
        # These two list the sums as results, so that the compiler neither changes them after the
        # products have begun, nor reads them before the wait.
        _macro(f"SETTLE_{columns}(sums)", "", sums),
        _macro(
            f"AWAIT_PRODUCTS_{columns}(sums, pending)",
            _HIDDEN + 'wgmma.wait_group.sync.aligned " #pending ";',
            sums,
        ),
    )


def reserve_local(writer: Writer, size: int) -> str:
    """Return the C for a pointer to `size` bytes of local memory, which may exceed the driver's
    stated limit. Kernels that are merged into one launch share them.
    """
    declaration = f"uint reserved; RESERVE_LOCAL(reserved, {size});"
    writer.local_arrays["reserved"] = LocalArray(size, declaration)
    return "(__local uint4 *)(size_t)reserved"


def descriptor(address: str, panel_chunks: int) -> str:
    """Return the C that describes to `wgmma` the matrix at `address` in local memory.

    Adding a number to a descriptor moves it on by that many chunks.
    """
    permuted, between_eights, between_panels = 1 << 62, 64 << 32, panel_chunks << 16
    layout = permuted | between_eights | between_panels
    return f"{layout:#x}UL | (uint)(size_t)({address}) / 16 % {1 << 14}"


def type_name(dtype: DType) -> str:
    """Return the `type` that the macros take for float16 or bfloat16."""
    return '"bf16"' if is_bfloat16(dtype) else '"f16"'
