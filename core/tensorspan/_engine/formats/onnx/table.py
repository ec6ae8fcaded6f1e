"""The table from an ONNX op to its builder, the function that adds graph ops with its meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from tensorspan._engine.graph.tensor import Tensor

Results: TypeAlias = Tensor | Sequence[Tensor | None]
Builder: TypeAlias = Callable[..., Results]
_B = TypeVar("_B", bound=Builder)

MICROSOFT = "com.microsoft"
"""The domain of onnxruntime's own ops."""

BUILDERS: dict[tuple[str, str], dict[int, Builder]] = {}
"""For each domain and op type, the builders by the first opset that they serve."""


def builds(*op_types: str, since: int = 1, domain: str = "") -> Callable[[_B], _B]:
    """Enter a builder in the table. It serves from opset `since` until a later entry takes over.

    A builder is called with the `Node`, then with a tensor for each input. An input that the node
    skips is None, and those that it leaves off at the end are not passed. The builder returns the
    output, or a sequence of them. It need not name its ops.

        @builds("Flatten")
        def flatten(node: Node, x: Tensor) -> Tensor:
            return FlattenToMatrix(axis=node["axis"])(x)

    For a case that it does not cover, a builder raises `UnimplementedError` with a noun, such as
    "the mode 'cubic'". The model then still loads, and only the runs that need the node fail.

    ONNX has no schemas for onnxruntime's ops. Their builders give the defaults themselves, and an
    attribute that such a builder does not read counts as a case that it does not cover.
    """

    def enter(builder: _B) -> _B:
        for op_type in op_types:
            versions = BUILDERS.setdefault((domain, op_type), {})
            assert since not in versions, f"{op_type} already has a builder for opset {since}"
            versions[since] = builder
        return builder

    return enter


def builder_for(domain: str, op_type: str, opset: int) -> Builder | None:
    """Return the builder that serves an op at this opset, if there is one."""
    versions = BUILDERS.get((domain, op_type), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
