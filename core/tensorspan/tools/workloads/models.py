"""Workloads that are whole models. The weights are random, and scaled so that no layer fades."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensorspan.tools.workloads.kernels import gelu_of, layer_norm_of
from tensorspan.tools.workloads.library import Library
from tensorspan.tools.workloads.workload import Input, Weights, Workload

# Each stage's width, number of blocks and first stride; for MobileNetV2 also its expansion.
_RESNET_STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))
MOBILENET_STAGES = (
    (16, 1, 1, 1),
    (24, 2, 2, 6),
    (32, 3, 2, 6),
    (64, 4, 2, 6),
    (96, 3, 1, 6),
    (160, 3, 2, 6),
    (320, 1, 1, 6),
)


@dataclass
class _Layers:
    lib: Library
    weights: Weights

    def dense(self, name: str, x: Any, inputs: int, outputs: int) -> Any:
        matrix = self.weights(f"{name}/kernel", (inputs, outputs), inputs**-0.5)
        return self.lib.dense(x, matrix, self.weights(f"{name}/bias", (outputs,), 0.05))

    def filters(self, name: str, size: int, inputs: int, outputs: int) -> Any:
        spread = (2 / (size * size * inputs)) ** 0.5
        return self.weights(f"{name}/kernel", (size, size, inputs, outputs), spread)

    def normalised(self, name: str, x: Any, channels: int, gain: float = 1) -> Any:
        shape = (channels,)
        return self.lib.batch_norm(
            x,
            self.weights(f"{name}/scale", shape, 0.1 * gain, gain),
            self.weights(f"{name}/offset", shape, 0.05),
            self.weights(f"{name}/mean", shape, 0.05),
            self.weights(f"{name}/variance", shape, 0.1, 1),
        )

    def conv(
        self, name: str, x: Any, shape: tuple[int, int, int], stride: int = 1, gain: float = 1
    ) -> Any:
        """A convolution and its batch norm. `shape` is the filter's size, inputs and outputs."""
        y = self.lib.conv(x, self.filters(name, *shape), stride)
        return self.normalised(name, y, shape[2], gain)


def resnet50(name: str, batch: int) -> Workload:
    def compute(lib: Library, weights: Weights, image: Any) -> Any:
        layers, channels = _Layers(lib, weights), 64
        x = lib.max_pool(lib.relu(layers.conv("stem", image, (7, 3, channels), 2)), 3)
        for width, blocks, first_stride in _RESNET_STAGES:
            for i in range(blocks):
                block, stride = f"block{width}_{i}", 1 if i else first_stride
                y = lib.relu(layers.conv(f"{block}/narrow", x, (1, channels, width), stride))
                y = lib.relu(layers.conv(f"{block}/spatial", y, (3, width, width)))
                y = layers.conv(f"{block}/widen", y, (1, width, 4 * width), gain=0.25)
                if not i:
                    x = layers.conv(f"{block}/shortcut", x, (1, channels, 4 * width), stride, 0.7)
                x, channels = lib.relu(x + y), 4 * width
        return layers.dense("logits", lib.image_mean(x), channels, 1000)

    inputs = {"image": Input((batch, 224, 224, 3))}
    return Workload(name, f"ResNet-50, batch {batch}", inputs, compute)


def mobilenet_v2(batch: int) -> Workload:
    def compute(lib: Library, weights: Weights, image: Any) -> Any:
        layers, channels = _Layers(lib, weights), 32
        x = lib.relu6(layers.conv("stem", image, (3, 3, channels), 2))
        for width, blocks, first_stride, expansion in MOBILENET_STAGES:
            for i in range(blocks):
                block, wide, y = f"block{width}_{i}", channels * expansion, x
                if expansion > 1:
                    y = lib.relu6(layers.conv(f"{block}/expand", y, (1, channels, wide)))
                filters = layers.filters(f"{block}/spatial", 3, 1, wide)
                y = lib.depthwise_conv(y, filters, 1 if i else first_stride)
                y = lib.relu6(layers.normalised(f"{block}/spatial", y, wide))
                y = layers.conv(f"{block}/project", y, (1, wide, width), gain=0.3 if i else 0.7)
                x, channels = x + y if i else y, width
        x = lib.relu6(layers.conv("head", x, (1, channels, 1280)))
        return layers.dense("logits", lib.image_mean(x), 1280, 1000)

    inputs = {"image": Input((batch, 224, 224, 3))}
    return Workload("mobilenet_v2", f"MobileNetV2, batch {batch}", inputs, compute)


def transformer_block(batch: int, length: int, width: int, heads: int) -> Workload:
    def compute(lib: Library, weights: Weights, x: Any) -> Any:
        layers, depth = _Layers(lib, weights), width // heads
        normal = layer_norm_of(lib, weights, x, width, "attention_norm")
        query, key, value = [
            lib.transpose(
                lib.reshape(
                    layers.dense(part, normal, width, width), (batch, length, heads, depth)
                ),
                (0, 2, 1, 3),
            )
            for part in ("query", "key", "value")
        ]
        attention = lib.softmax(lib.matmul(query, key, transpose_b=True) * depth**-0.5)
        mixed = lib.transpose(lib.matmul(attention, value), (0, 2, 1, 3))
        x = x + layers.dense("mix", lib.reshape(mixed, (batch * length, width)), width, width)
        normal = layer_norm_of(lib, weights, x, width, "mlp_norm")
        hidden = gelu_of(lib, layers.dense("widen", normal, width, 4 * width))
        return x + layers.dense("narrow", hidden, 4 * width, width)

    title = f"transformer block, {batch}×{length}×{width}, {heads} heads"
    return Workload("transformer", title, {"x": Input((batch * length, width))}, compute)


def regression_step() -> Workload:
    def compute(lib: Library, weights: Weights, x: Any, y: Any) -> Any:
        error = weights("slope", (), 1) * x + weights("intercept", (), 1) - y
        return error * error

    inputs = {"x": Input(()), "y": Input(())}
    return Workload(
        "regression_step", "a scalar linear-regression step", inputs, compute, "descent"
    )


def mlp_step(batch: int) -> Workload:
    def compute(lib: Library, weights: Weights, x: Any, labels: Any) -> Any:
        layers = _Layers(lib, weights)
        x = lib.relu(layers.dense("first", x, 784, 512))
        x = lib.relu(layers.dense("second", x, 512, 256))
        return lib.cross_entropy(layers.dense("logits", x, 256, 10), labels)

    inputs = {"x": Input((batch, 784)), "labels": Input((batch,), "int64", 10)}
    title = f"Adam step, MLP 784-512-256-10, batch {batch}"
    return Workload("mlp_step", title, inputs, compute, "adam")


def cnn_step(batch: int) -> Workload:
    def compute(lib: Library, weights: Weights, image: Any, labels: Any) -> Any:
        layers, x, channels = _Layers(lib, weights), image, 3
        for width in (32, 64, 128):
            filters = layers.filters(f"conv{width}", 3, channels, width)
            x = lib.conv(x, filters, bias=weights(f"conv{width}/bias", (width,), 0.05))
            x, channels = lib.max_pool(lib.relu(x), 2), width
        return lib.cross_entropy(layers.dense("logits", lib.image_mean(x), channels, 10), labels)

    inputs = {"image": Input((batch, 32, 32, 3)), "labels": Input((batch,), "int64", 10)}
    title = f"Adam step, CNN of 32-64-128 channels, {batch}×32×32×3"
    return Workload("cnn_step", title, inputs, compute, "adam")
