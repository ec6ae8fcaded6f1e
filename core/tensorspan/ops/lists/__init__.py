"""Lists of tensors. A list lives on the host, and its elements stay on their devices."""

from tensorspan.ops.lists import optionals, positional, resources  # noqa: F401
from tensorspan.ops.lists.tensor_array import TensorArray

__all__ = ["TensorArray"]
