"""MobileNetV2 as an ONNX file with random weights, in the form that PyTorch exports."""

import numpy as np

from tensorspan.tools.workloads.models import MOBILENET_STAGES


def mobilenet_v2():
    """Return the file's bytes. Its input is `image`, and batch norms are folded into the biases."""
    from onnx import TensorProto, helper, numpy_helper

    random, nodes, weights = np.random.default_rng(0), [], []

    def constant(value):
        weights.append(numpy_helper.from_array(np.asarray(value, np.float32), f"w{len(weights)}"))
        return weights[-1].name

    def node(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"y{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(op, x, shape, gain=1.0, **attributes):
        matrix = random.normal(0, gain * (2 / np.prod(shape[1:])) ** 0.5, shape)
        bias = random.normal(0, 0.05, shape[0])
        return node(op, x, constant(matrix), constant(bias), **attributes)

    def relu6(x):
        return node("Clip", x, constant(0), constant(6))

    channels, same = 32, [1, 1, 1, 1]
    x = relu6(layer("Conv", "image", (channels, 3, 3, 3), strides=[2, 2], pads=same))
    for width, blocks, first_stride, expansion in MOBILENET_STAGES:
        for i in range(blocks):
            wide, strides = channels * expansion, [1 if i else first_stride] * 2
            y = relu6(layer("Conv", x, (wide, channels, 1, 1))) if expansion > 1 else x
            y = relu6(layer("Conv", y, (wide, 1, 3, 3), group=wide, strides=strides, pads=same))
            y = layer("Conv", y, (width, wide, 1, 1), 0.3 if i else 0.7)
            x, channels = node("Add", x, y) if i else y, width
    x = node("GlobalAveragePool", relu6(layer("Conv", x, (1280, channels, 1, 1))))
    logits = layer("Gemm", node("Flatten", x), (1000, 1280), transB=1)

    graph = helper.make_graph(
        nodes,
        "mobilenet_v2",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["batch", 1000])],
        weights,
    )
    opsets = [helper.make_opsetid("", 13)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=7).SerializeToString()
