"""The few functions that workloads are written in, so that other frameworks can run them too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

BATCH_NORM_EPSILON = 1e-3


class Library:
    """The functions in terms of `tf`, which is tensorspan or `tensorflow.compat.v1`.

    Images are NHWC and filters HWIO here. No workload looks at an image's axes, so another
    library may keep both in the order that suits it.
    """

    def __init__(self, tf: Any) -> None:
        self.tf = tf

    def tanh(self, x: Any) -> Any:
        return self.tf.tanh(x)

    def rsqrt(self, x: Any) -> Any:
        return self.tf.rsqrt(x)

    def relu(self, x: Any) -> Any:
        return self.tf.nn.relu(x)

    def relu6(self, x: Any) -> Any:
        return self.tf.nn.relu6(x)

    def softmax(self, x: Any) -> Any:
        return self.tf.nn.softmax(x)

    def sum(self, x: Any, axis: int) -> Any:
        return self.tf.reduce_sum(x, axis)

    def row_mean(self, x: Any) -> Any:
        return self.tf.reduce_mean(x, -1, keepdims=True)

    def mean(self, x: Any) -> Any:
        return self.tf.reduce_mean(x)

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        return self.tf.reshape(x, shape)

    def transpose(self, x: Any, axes: Sequence[int]) -> Any:
        return self.tf.transpose(x, axes)

    def matmul(self, a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
        return self.tf.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)

    def dense(self, x: Any, weights: Any, bias: Any) -> Any:
        return self.tf.nn.bias_add(self.tf.matmul(x, weights), bias)

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        losses = self.tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        return self.tf.reduce_mean(losses)

    def conv(self, x: Any, filters: Any, stride: int = 1, bias: Any = None) -> Any:
        """Padded by half the filter's size on each side."""
        x, padding = self._padded(x, int(filters.shape[0]), stride)
        y = self.tf.nn.conv2d(x, filters, [1, stride, stride, 1], padding)
        return y if bias is None else self.tf.nn.bias_add(y, bias)

    def depthwise_conv(self, x: Any, filters: Any, stride: int) -> Any:
        """The filters are [height, width, 1, channels]."""
        x, padding = self._padded(x, int(filters.shape[0]), stride)
        filters = self.tf.transpose(filters, [0, 1, 3, 2])
        return self.tf.nn.depthwise_conv2d(x, filters, [1, stride, stride, 1], padding)

    def max_pool(self, x: Any, size: int) -> Any:
        """With stride 2, of values that are not negative. An odd window is padded."""
        x, padding = self._padded(x, size, 2) if size % 2 else (x, "VALID")
        return self.tf.nn.max_pool(x, [1, size, size, 1], [1, 2, 2, 1], padding)

    def batch_norm(self, x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
        return self.tf.nn.fused_batch_norm(
            x, scale, offset, mean, variance, BATCH_NORM_EPSILON, is_training=False
        )[0]

    def image_mean(self, x: Any) -> Any:
        return self.tf.reduce_mean(x, [1, 2])

    def resize(self, x: Any, height: int, width: int) -> Any:
        return self.tf.image.resize_bilinear(x, [height, width], half_pixel_centers=True)

    def _padded(self, x: Any, size: int, stride: int) -> tuple[Any, str]:
        if stride == 1 or size == 1:
            return x, "SAME"
        margin = [size // 2] * 2
        return self.tf.pad(x, [[0, 0], margin, margin, [0, 0]]), "VALID"
