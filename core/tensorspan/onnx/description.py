"""What a model says about itself, in onnxruntime's classes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import ModelProto

from tensorspan._engine.formats.onnx import OnnxModel, Port, types
from tensorspan.onnx.options import SessionOptions

# onnxruntime gives this as the version of a model that has none.
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each size in `shape` is a number, a symbolic name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The names, descriptions and properties that a model's author gave it."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_args(ports: Mapping[str, Port]) -> list[NodeArg]:
    """Describe inputs or outputs. As in onnxruntime, an unknown rank gives an empty shape."""
    return [NodeArg(name, types.describe(x.type), x.shape or []) for name, x in ports.items()]


def metadata_of(header: ModelProto) -> ModelMetadata:
    """Collect a model's metadata."""
    return ModelMetadata(
        producer_name=header.producer_name,
        graph_name=header.graph.name,
        graph_description=header.graph.doc_string,
        domain=header.domain,
        description=header.doc_string,
        version=header.model_version if header.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in header.metadata_props},
    )


def fix_free_dimensions(model: OnnxModel, options: SessionOptions) -> None:
    """Write the sizes that the options fix into the types of the model's inputs and outputs."""
    sizes = dict(options._sizes_by_name)
    for port in (*model.inputs.values(), *model.overridable.values(), *model.outputs.values()):
        for dim in port.type.tensor_type.shape.dim:
            by_denotation = options._sizes_by_denotation.get(dim.denotation.lower())
            size = sizes.get(dim.dim_param, by_denotation)
            if size is not None and not dim.HasField("dim_value"):
                if dim.dim_param:
                    sizes[dim.dim_param] = size
                dim.dim_value = size
