"""Inputs and outputs that are bound once, for runs that copy nothing to or from the host."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorspan._engine.runtime.resident import Resident
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidStateError, require
from tensorspan.onnx.ort_value import OrtValue, value_at

if TYPE_CHECKING:
    from tensorspan.onnx.session import InferenceSession


class IOBinding:
    """The inputs and outputs for `InferenceSession.run_with_iobinding`.

    The session's devices decide where a run happens, and a device type such as "cuda" does not.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._input_names = {
            x.name for x in (*session.get_inputs(), *session.get_overridable_initializers())
        }
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}
        """For each output, the value to write to, or else the device type of a new value."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray) -> None:
        """Feed an array. Each run reads it again."""
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Feed a value, such as an output of an earlier run."""
        if name not in self._input_names:
            raise InvalidStateError(f"the model has no input '{name}'")
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Feed the memory at an address on the host, or at an `OrtValue.data_ptr`."""
        self.bind_ortvalue_input(name, value_at(buffer_ptr, device_type, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output. With `buffer_ptr`, each run writes it to that memory."""
        if buffer_ptr is None:
            self._outputs[name] = device_type
            return
        is_described = element_type is not None and shape is not None
        require(is_described, "buffer_ptr needs element_type and shape too")
        self._outputs[name] = value_at(buffer_ptr, device_type, element_type, shape or ())

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run write an output to a value of the same dtype and shape."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Return the outputs of the last run, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Return copies of the last run's outputs, as `InferenceSession.run` would give them."""
        values = (result._value for result in self._results)
        return [x.numpy() if isinstance(x, Resident) else copy.deepcopy(x) for x in values]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Do nothing, since a run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        """Do nothing, since reading an output waits for it."""

    def _receive(self, values: Sequence[Any]) -> None:
        """Take a run's value for each bound output."""
        self._results = []
        for target, value in zip(self._outputs.values(), values, strict=True):
            if isinstance(target, OrtValue):
                target._assign(value)
            self._results.append(OrtValue(value, target) if isinstance(target, str) else target)
