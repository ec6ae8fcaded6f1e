"""tinygrad on our OpenCL device, under `TinyJit`, with no kernel search. Images are NCHW."""

import ctypes
import os

os.environ.setdefault("DEV", "CL")

from tinygrad import Context, Device, Tensor, TinyJit, nn
from tinygrad.runtime.ops_cl import CLDevice, cl

from tensorspan.tools.workloads.job import CHECKED_STEP
from tensorspan.tools.workloads.library import BATCH_NORM_EPSILON
from tensorspan.tools.workloads.workload import LEARNING_RATE


class Library:
    tanh, rsqrt, relu, softmax = map(
        staticmethod, [Tensor.tanh, Tensor.rsqrt, Tensor.relu, Tensor.softmax]
    )
    sum, mean, reshape, transpose = map(
        staticmethod, [Tensor.sum, Tensor.mean, Tensor.reshape, Tensor.permute]
    )
    cross_entropy = staticmethod(Tensor.sparse_categorical_crossentropy)

    def row_mean(self, x):
        return x.mean(-1, keepdim=True)

    def matmul(self, a, b, transpose_a=False, transpose_b=False):
        a, b = a.transpose(-1, -2) if transpose_a else a, b.transpose(-1, -2) if transpose_b else b
        return a @ b

    def dense(self, x, weights, bias):
        return x.linear(weights, bias)

    def conv(self, x, filters, stride=1, bias=None):
        return x.conv2d(filters, bias, stride=stride, padding=filters.shape[-1] // 2)

    def max_pool(self, x, size):
        return x.max_pool2d(size, 2, padding=size % 2 * (size // 2))

    def batch_norm(self, x, scale, offset, mean, variance):
        return x.batchnorm(scale, offset, mean, (variance + BATCH_NORM_EPSILON).rsqrt())

    def image_mean(self, x):
        return x.mean((2, 3))

    def resize(self, x, height, width):
        return x.interpolate((height, width))


class Runner:
    def __init__(self, contest, device):
        # By itself it looks only at the first platform, which may be a CPU's.
        CLDevice.device_ids = [ctypes.cast(device.opened.queue.device.int_ptr, cl.cl_device_id)]
        workload = contest.workload

        def placed(array, axes):
            return Tensor((array.transpose(axes) if array.ndim == 4 else array).copy()).realize()

        self.inputs = {name: placed(x, (0, 3, 1, 2)) for name, x in contest.inputs.items()}
        weights = {name: placed(x, (3, 2, 0, 1)) for name, x in contest.weights.items()}
        self.trains = workload.optimizer is not None
        optimizer = nn.optim.Adam([*weights.values()], LEARNING_RATE) if self.trains else None

        def run(**inputs):
            result = workload.compute(Library(), lambda name, *_: weights[name], **inputs)
            if optimizer is None:
                return result.contiguous().realize()
            with Context(TRAINING=1):
                optimizer.zero_grad()
                return result.backward().realize(*optimizer.schedule_step())

        self.run = TinyJit(run)

    def __call__(self):
        result = self.run(**self.inputs)
        Device[Device.DEFAULT].synchronize()
        return result

    def checked_result(self):
        # The third call is also the first that replays the captured kernels.
        *_, result = [self() for _ in range(CHECKED_STEP)]
        array = result.numpy()
        return array.transpose(0, 2, 3, 1) if array.ndim == 4 else array
