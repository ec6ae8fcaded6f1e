"""The text of docs/ops.md, from the registries of graph ops and of program ops."""

import inspect
from collections import defaultdict

import tensorspan._engine.formats  # noqa: F401  (It registers the ops that read and write files.)
from tensorspan._engine.graph.op import HostOp, Op
from tensorspan._engine.graph.registry import registered
from tensorspan._engine.graph.signature import FAMILIES, parse
from tensorspan.backend import PROGRAM_OPS, catalog, transformer_ops
from tensorspan.testing.samples import plain_samples_of

TITLES = {
    "math": "Elementwise math",
    "reduce": "Reductions",
    "linalg": "Linear algebra",
    "array": "Arrays",
    "nn": "Neural networks",
    "image": "Images",
    "text": "Text",
    "random": "Random numbers",
    "state": "Variables and optimizers",
    "control": "Control flow",
    "lists": "Lists and stacks",
    "debug": "Debugging",
    "tosa": "TOSA",
}
OTHERS = "Sources, identities and files"
PROGRAM_DTYPES = {
    catalog.FLOATS: "float",
    catalog.INTEGERS: "integer",
    catalog.NUMBERS: "number",
    catalog.BITS: "integer, bool",
    catalog.ANY: "plain",
}

INTRODUCTION = """\
# Ops

<!-- `python -m tests.docs` writes this page. -->

These are the op types that a graph or a file may hold. Running any other raises `NotFoundError`,
and `tensorspan inspect` lists those in a file.

- **dtypes** are the types that the op's data may have, given as a dtype's name or as one of the
  families below. The cell is empty if the op has no single data type. Each [TOSA](tosa.md) op takes
  only the types that its specification lists.
- **gradient** is *yes* if the op has one, *none* if no gradient flows through the op, and *error*
  if differentiating it raises an error.
- **runs on** is *devices* for an op that any device can compute, *host* for one that the session
  runs between device programs, and *planner* for one that is resolved before the run.

| family | dtypes |
| --- | --- |"""

PROGRAM_OPS_INTRODUCTION = """
## Program ops

Graph ops lower to these, which are all that [a backend](backends.md) sees. `tensorspan ops` shows
which of them each of your devices takes. In a meaning, x, y and z are a node's operands, in order.
A node always has all of its op's attributes, in `node.attrs`. These conventions hold throughout:

- Elements are in row-major order. An `axis` is never negative, and the `axes` of a reduction are
  sorted. Each reduced axis stays in the result with size 1, also for `argmax` and `argmin`.
- The result has the dtype of the data, unless the meaning says otherwise. The operands of an
  elementwise op broadcast as in numpy. `pad` takes its filler as a second operand of rank 0.
- `shape`, `starts`, `steps`, `before`, `after` and `between` are tuples with an int for each axis.
  `dtype` is a numpy dtype, and `value` is a Python number.
- An image is [N, H, W, C]: batch, height, width and channels. Filters are
  [height, width, C / groups, outputs].
- For images, `window`, `size`, `strides` and `dilations` are pairs of (height, width). A stride is
  the distance between windows, and a dilation is the distance between the elements of one window.
- `padding` is ((top, bottom), (left, right)), and is added before windows are taken. Only whole
  windows count, so rows = (padded height - (window height - 1) * dilation - 1) // stride + 1, and
  likewise for columns.

| op | kind | dtypes | attributes | meaning |
| --- | --- | --- | --- | --- |"""


def row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def data_dtypes(op):
    signature = parse(op.signature)
    parameters = (*signature.inputs, *signature.outputs)
    types = {parameter.type for parameter in parameters}
    data = next((name for name in ("dtype", "T", "Tparams") if name in types), None)
    if data is None:
        return types.pop() if types in ({"bool"}, {"int32"}, {"string"}) else ""
    return next((p.family for p in parameters if p.type == data and p.family), "any")


def gradient(op):
    return "none" if not op.differentiable else "error" if op.gradient is Op.gradient else "yes"


def runs_on(op):
    return "host" if issubclass(op, HostOp) else "planner" if op.lower is Op.lower else "devices"


def page():
    sections = {title: defaultdict(list) for title in (*TITLES.values(), OTHERS)}
    for name, op in sorted(registered().items()):
        if op.__module__.startswith("tensorspan."):
            family = op.__module__.removeprefix("tensorspan._engine.ops.").split(".")[0]
            rows = sections[TITLES.get(family, OTHERS)]
            rows[data_dtypes(op), gradient(op), runs_on(op)].append(f"`{name}`")

    lines = [INTRODUCTION]
    lines += [row(name, ", ".join(x.name for x in members)) for name, members in FAMILIES.items()]
    for title, rows in sections.items():
        lines += [f"\n## {title}\n", row("ops", "dtypes", "gradient", "runs on"), row(*["---"] * 4)]
        lines += [row(", ".join(names), *traits) for traits, names in rows.items()]
    lines.append(PROGRAM_OPS_INTRODUCTION)
    for name, op in PROGRAM_OPS.items():
        kind = "composite" if op.definition else "primitive"
        dtypes = PROGRAM_DTYPES.get(op.dtypes) or ", ".join(dtype.name for dtype in op.dtypes)
        (node,) = plain_samples_of(name)[0].program.nodes
        attributes = ", ".join(f"`{attribute}`" for attribute in node.attrs)
        lines.append(row(f"`{name}`", kind, dtypes, attributes, op.meaning))
    for function in (transformer_ops.attention, transformer_ops.packed_matmul):
        lines += [f"\n### `{function.__name__}`\n", inspect.getdoc(function)]
    return "\n".join(lines) + "\n"
