"""Lists of tensors. A list lives on the host, and its elements stay on their devices."""

from tensorspan._engine.ops.lists import optionals, positional, resources  # noqa: F401
from tensorspan._engine.ops.lists.tensor_array import TensorArray

__all__ = ["TensorArray"]
