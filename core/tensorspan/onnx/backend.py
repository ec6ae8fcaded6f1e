"""tensorspan as a backend of the package `onnx`, whose test runner and tools take one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tensorspan._engine.runtime.session import DEVICES_VARIABLE
from tensorspan.backend import queries
from tensorspan.errors import PlacementError, require
from tensorspan.onnx.session import InferenceSession

# The query for each of ONNX's kinds of device.
_QUERIES = {"CPU": "cpu", "CUDA": "gpu"}


class PreparedModel(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on one array, a list of the inputs in order, or a dict of them by name."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            names = [port.name for port in self.session.get_inputs()]
            require(len(values) == len(names), f"{len(values)} values are given for {names}")
            inputs = dict(zip(names, values, strict=True))
        outputs = base.namedtupledict("Outputs", [x.name for x in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """Runs models on the CPU's devices for "CPU", and on the GPUs for "CUDA"."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | str | bytes, device: str = "CPU", **kwargs: Any
    ) -> PreparedModel:
        """Load a model. The keyword `devices`, or else `TENSORSPAN_DEVICES`, overrides `device`."""
        kind = device.partition(":")[0]
        require(kind in _QUERIES, f"the device must be one of {list(_QUERIES)}, not {device!r}")
        query = device.replace(kind, _QUERIES[kind])
        devices = kwargs.get("devices") or os.environ.get(DEVICES_VARIABLE) or query
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return PreparedModel(InferenceSession(source, devices=devices))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on a list of arrays, at the keyword `opset_version` or else the newest."""
        helper = onnx.helper
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Tell whether this machine has a device of that kind."""
        try:
            return bool(queries.find_devices(_QUERIES[device.partition(":")[0]]))
        except (KeyError, PlacementError):
            return False


# As in `onnxruntime.backend`, the module itself can serve as the backend.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
supports_device = Backend.supports_device
