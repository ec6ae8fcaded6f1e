"""Values that can stay on a device between runs."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from tensorspan._engine.formats.onnx import types
from tensorspan._engine.runtime.resident import Resident
from tensorspan.dtypes import NDArray, NumpyDType, as_dtype
from tensorspan.errors import InvalidStateError, UnimplementedError, require

# A device's memory has no address that we could give out, so `data_ptr` gives a key to this.
_BY_POINTER: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()


class OrtValue:
    """A tensor, a sequence or an empty optional, which can be fed to any session.

    A value made for the device type "cpu" shares the memory of its numpy array. One made for any
    other type, such as "cuda", moves to the device that first uses it, and stays there. The result
    of a run stays on the device that computed it until it is read.
    """

    def __init__(self, value: Any, device_type: str = "cpu") -> None:
        self._value = value
        """An array, a `Resident`, a list or None."""
        self._device_type = device_type.lower()

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Make a value from an array."""
        array = np.asarray(array, order="C")
        is_for_host = device_type.lower() == "cpu" or array.dtype.kind in "OSU"
        return cls(array if is_for_host else _lasting_copy(array), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: NDArray, /, onnx_element_type: int
    ) -> OrtValue:
        """Make a value that reads an array's bits as another type, such as bfloat16."""
        dtype = types.dtype_for(onnx_element_type)
        require(dtype.bits == 8 * array.itemsize, f"{array.dtype} is not as wide as {dtype.name}")
        return cls.ortvalue_from_numpy(array.view(dtype.numpy))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Make a value of zeros. `element_type` is numpy's type, or ONNX's number for one."""
        return cls.ortvalue_from_numpy(np.zeros(shape, _numpy_dtype(element_type)), device_type)

    def numpy(self) -> NDArray:
        """Return the tensor as an array. For "cpu", writing to the array changes the value."""
        tensor = self._tensor()
        if not isinstance(tensor, Resident):
            return tensor
        array = tensor.numpy()
        if self._device_type == "cpu":
            self._value = array
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def update_inplace(self, data: NDArray | OrtValue) -> None:
        """Replace the elements with as many others of the same dtype."""
        old, new = self._tensor(), np.asarray(data)
        if new.dtype != old.dtype or new.size != math.prod(old.shape):
            raise InvalidStateError(f"{_described(new)} does not fit into {_described(old)}")
        self._assign(new.reshape(old.shape))

    def _assign(self, new: NDArray | Resident) -> None:
        old = self._tensor()
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            raise InvalidStateError(f"{_described(new)} does not fit into {_described(old)}")
        if isinstance(old, Resident):
            self._value = new if isinstance(new, Resident) else _lasting_copy(new)
        else:
            old[...] = np.asarray(new)

    def data_ptr(self) -> int:
        """Return the address of a "cpu" value. For any other, only `IOBinding` can use it."""
        if self._device_type == "cpu":
            return int(self.numpy().ctypes.data)
        _BY_POINTER[id(self)] = self
        return id(self)

    def device_name(self) -> str:
        """Return the device type that the value was made or bound for."""
        return self._device_type

    def shape(self) -> list[int]:
        """Return the tensor's shape."""
        return list(self._tensor().shape)

    def data_type(self) -> str:
        """Return the type as ONNX spells it, such as "tensor(float)"."""
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return types.describe(helper.make_tensor_type_proto(self.element_type(), None))

    def element_type(self) -> int:
        """Return ONNX's number for the tensor's dtype."""
        return int(types.tensor_type(as_dtype(self._tensor().dtype)).tensor_type.elem_type)

    def tensor_size_in_bytes(self) -> int:
        """Return the size of the tensor's elements together."""
        return self._tensor().nbytes

    def has_value(self) -> bool:
        """Tell whether this is anything but an empty optional."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Tell whether this is a tensor."""
        return isinstance(self._value, np.ndarray | Resident)

    def is_tensor_sequence(self) -> bool:
        """Tell whether this is a sequence."""
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        """Return False, since tensorspan has no sparse tensors."""
        return False

    def _tensor(self) -> NDArray | Resident:
        if not isinstance(self._value, np.ndarray | Resident):
            raise InvalidStateError("this OrtValue is not a tensor")
        return self._value


def value_at(pointer: int, device_type: str, element_type: Any, shape: Sequence[int]) -> OrtValue:
    """Return the value that lies at an address on the host, or that gave this `data_ptr`."""
    dtype = _numpy_dtype(element_type)
    if (known := _BY_POINTER.get(pointer)) is not None:
        tensor = known._tensor()
        fits = (tensor.dtype, tensor.shape) == (dtype, tuple(shape))
        require(fits, f"the pointer is to {_described(tensor)}, not to {dtype}{list(shape)}")
        return known
    if device_type.lower() != "cpu":
        raise UnimplementedError(
            f"tensorspan cannot use another library's '{device_type}' memory; "
            "bind an OrtValue or a numpy array instead"
        )
    nbytes = math.prod(shape) * dtype.itemsize
    require(pointer or not nbytes, "the pointer is null")
    require(dtype.kind != "O", "strings cannot be bound by their address")
    memory = memoryview((ctypes.c_char * nbytes).from_address(pointer))
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


def _lasting_copy(array: NDArray) -> Resident:
    """Return a copy that keeps the buffers that runs make for it, so each device gets it once."""
    copy = Resident.on_host(array.copy())
    copy.outlives_run = True
    return copy


def _numpy_dtype(element_type: Any) -> NumpyDType:
    is_number = isinstance(element_type, int)
    return types.dtype_for(element_type).numpy if is_number else np.dtype(element_type)


def _described(tensor: NDArray | Resident) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"
