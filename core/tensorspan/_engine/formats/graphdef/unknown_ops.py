"""Nodes that load but cannot run, because tensorspan lacks their op or their dtype."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tensorspan import dtypes
from tensorspan._engine.formats import tensors
from tensorspan._engine.formats.graphdef.attributes import can_store, dtypes_in
from tensorspan._engine.formats.graphdef.traversal import with_bodies
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.signature import FAMILIES, parse
from tensorspan.dtypes import DType
from tensorspan.errors import NotFoundError

# The attributes in which ops usually give their outputs' dtypes, the most telling first.
_OUTPUT_TYPES = "dtypes Tout output_types out_type output_type DstT dtype T".split()


class UnknownOp(Op):
    """Stands for a node, and keeps what is needed to export it again."""

    signature = "inputs: *Tin -> *Tout"

    def __init__(
        self,
        node: Proto,
        missing: str,
        outputs: Mapping[str, DType],
        functions: Mapping[str, Function],
    ) -> None:
        self.node = node
        self.missing = missing
        """What tensorspan lacks: "Mfcc", or "Add on complex64"."""
        self.outputs = outputs
        """Each output's dtype, by what follows the node's name in a reference to it."""
        self.functions = functions
        """The functions that its attributes name."""

    @property
    def type_name(self) -> str:
        return str(self.node.op)

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        return list(self.outputs.values())

    def lower(self, *_: Any) -> NoReturn:
        raise NotFoundError(
            f"tensorspan has no op {self.missing}; feed a tensor that comes after this node, "
            "or install a plugin that registers the op"
        )


def what_is_missing(node: Proto, op: type[Op] | None) -> str | None:
    """Why `node` cannot be an instance of `op`, the class that is registered for its type."""
    # An attribute that no file can hold is Python code, as in `py_func`.
    if op is None or not all(map(can_store, op._attribute_types.values())):
        return str(node.op)
    signature = parse(op.signature)
    families = {
        p.type: FAMILIES[p.family] for p in signature.inputs + signature.outputs if p.family
    }
    for name, value in node.attr.items():
        if value.HasField("tensor") and not tensors.is_readable(value.tensor):
            return f"{node.op} on {tensors.read_dtype(value.tensor.dtype).name}"
        # A call may pass any dtype along: the nodes of its function decide whether it runs.
        for dtype in dtypes_in(node, name) if value.HasField("type") else ():
            if not tensors.is_supported(dtype) or dtype not in families.get(name, dtypes.ALL):
                return f"{node.op} on {dtype.name}"
    return None


def expected_dtypes(node: Proto, op: type[Op] | None, count: int) -> list[DType | None]:
    """The dtype that a node's attributes promise for each of its `count` inputs."""
    if op is None:
        return [None] * count
    expected: list[DType | None] = []
    runs: dict[str, Iterator[DType]] = {}
    for parameter in parse(op.signature).parameters(count):
        declared = dtypes_in(node, parameter.type)
        if parameter.is_mixed:
            expected.append(next(runs.setdefault(parameter.name, iter(declared)), None))
        elif declared:
            expected.append(declared[0])
        else:
            default = dtypes.int32 if parameter.family == "index" else None
            expected.append(next((d for d in dtypes.ALL if d.name == parameter.type), default))
    return expected


def guess_dtypes(node: Proto) -> list[DType]:
    """The likely dtypes of an unknown node's outputs, for those that no consumer vouches for."""
    declared = (dtypes_in(node, name) for name in _OUTPUT_TYPES)
    return next(filter(None, declared), [dtypes.float32])


def unknown_operations(graph: Graph) -> list[Operation]:
    """The operations of a graph and of its functions that cannot run for want of an op."""
    return [x for x in with_bodies(graph.get_operations()) if isinstance(x.definition, UnknownOp)]


def missing_ops(operations: Iterable[Operation]) -> list[str]:
    """What these operations and their functions need, and tensorspan lacks."""
    definitions = (operation.definition for operation in with_bodies(operations))
    return sorted({op.missing for op in definitions if isinstance(op, UnknownOp)})
