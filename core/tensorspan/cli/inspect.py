"""`tensorspan inspect`."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from tensorspan._engine.formats import (
    Model,
    UnknownOp,
    checkpoint_exists,
    load_checkpoint,
    open_model,
    unknown_operations,
)
from tensorspan._engine.formats.checkpoints.lookup import prefix_of
from tensorspan._engine.formats.checkpoints.state_file import meant_by
from tensorspan._engine.formats.model import NoGraphError
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.planner.passes.prune import prune
from tensorspan.backend import shapes
from tensorspan.cli import options, terminal


def inspect(
    path: options.ModelPath, signature: options.Signature = None, as_json: options.Json = False
) -> None:
    """Show a model's inputs, outputs, saved variables and ops, and what cannot run."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They name the unknown ops, as we do below.
            model = open_model(path, signature)
    except NoGraphError:
        variables = _variables_in(meant_by(path))
        if as_json:
            terminal.print_json({"variables": variables})
        else:
            _print_tensors({"variables": variables})
        return
    counted = Counter(x.type for x in model.graph.get_operations())
    counts = dict((model.onnx.op_counts if model.onnx else counted).most_common())
    ends = {"inputs": _described(model, model.inputs), "outputs": _described(model, model.outputs)}
    if model.checkpoint is not None and checkpoint_exists(prefix_of(model.checkpoint)):
        ends["variables"] = _variables_in(model.checkpoint)
    missing = _cannot_run(model)
    if as_json:
        terminal.print_json({**ends, "ops": counts, "cannot_run": missing})
        return
    _print_tensors(ends)
    listed = ", ".join(f"{count} {name}" for name, count in counts.items())
    terminal.say("", f"{sum(counts.values())} ops: {listed}")
    for entry in missing:
        nodes, blocked = entry["nodes"], ", ".join(entry["blocks"])
        more = f" and {len(nodes) - 1} more" * (len(nodes) > 1)
        effect = f"needed for {blocked}" if blocked else "no output needs it"
        terminal.say(f"cannot run '{nodes[0]}'{more}: {entry['reason']}; {effect}")


def _print_tensors(by_role: Mapping[str, list[dict[str, Any]]]) -> None:
    terminal.table(
        ["", "name", "dtype", "shape"],
        [
            [role.removesuffix("s"), x["name"], x["dtype"], shapes.show(x["shape"])]
            for role, tensors in by_role.items()
            for x in tensors
        ],
    )


def _variables_in(checkpoint: str) -> list[dict[str, Any]]:
    reader = load_checkpoint(checkpoint)
    stored = {name: reader.describe(name) for name in sorted(reader.get_variable_to_shape_map())}
    return [{"name": name, "dtype": x.dtype.name, "shape": x.shape} for name, x in stored.items()]


def _described(model: Model, tensors: Mapping[str, Tensor]) -> list[dict[str, Any]]:
    named = model.named_shapes()
    return [
        {
            "name": name,
            "tensor": x._shown_name,
            "dtype": x.dtype.name,
            "shape": named.get(x, x.spec.shape),
        }
        for name, x in tensors.items()
    ]


def _cannot_run(model: Model) -> list[dict[str, Any]]:
    nodes: dict[str, list[str]] = defaultdict(list)
    for operation in unknown_operations(model.graph):
        assert isinstance(operation.definition, UnknownOp)
        nodes[operation.definition.missing].append(operation.name)
    needs = {name: _missing_for(x) for name, x in model.outputs.items()} if nodes else {}
    return [
        {
            "reason": f"tensorspan has no op {missing}",
            "nodes": names,
            "blocks": [output for output, lacking in needs.items() if missing in lacking],
        }
        for missing, names in nodes.items()
    ]


def _missing_for(output: Tensor) -> set[str]:
    missing, pending = set(), [prune([], [output])]
    while pending:
        for step in pending.pop().steps:
            pending += step.bodies
            if isinstance(step.op, UnknownOp):
                missing.add(step.op.missing)
    return missing
