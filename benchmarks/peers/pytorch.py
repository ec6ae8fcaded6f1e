"""PyTorch on CUDA, eager or compiled. Images are NCHW, in either memory format."""

import torch
import torch.nn.functional as functional

from tensorspan.tools.workloads.job import CHECKED_STEP
from tensorspan.tools.workloads.library import BATCH_NORM_EPSILON
from tensorspan.tools.workloads.workload import LEARNING_RATE

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


class Library:
    tanh, rsqrt, relu, relu6 = map(
        staticmethod, [torch.tanh, torch.rsqrt, torch.relu, functional.relu6]
    )
    sum, mean, reshape, transpose = map(
        staticmethod, [torch.sum, torch.mean, torch.reshape, torch.permute]
    )
    cross_entropy = staticmethod(functional.cross_entropy)

    def softmax(self, x):
        return torch.softmax(x, -1)

    def row_mean(self, x):
        return x.mean(-1, keepdim=True)

    def matmul(self, a, b, transpose_a=False, transpose_b=False):
        return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)

    def dense(self, x, weights, bias):
        return torch.addmm(bias, x, weights)

    def conv(self, x, filters, stride=1, bias=None):
        return functional.conv2d(x, filters, bias, stride, filters.shape[-1] // 2)

    def max_pool(self, x, size):
        return functional.max_pool2d(x, size, 2, size % 2 * (size // 2))

    def batch_norm(self, x, scale, offset, mean, variance):
        return functional.batch_norm(x, mean, variance, scale, offset, eps=BATCH_NORM_EPSILON)

    def image_mean(self, x):
        return x.mean((2, 3))

    def resize(self, x, height, width):
        return functional.interpolate(x, (height, width), mode="bilinear")


class Runner:
    def __init__(self, contest, compiled=False, channels_last=False):
        workload, library = contest.workload, Library()
        layout = torch.channels_last if channels_last else torch.contiguous_format

        def placed(array, axes):
            tensor = torch.from_numpy(array).cuda()
            is_image = array.ndim == 4
            return tensor.permute(axes).contiguous(memory_format=layout) if is_image else tensor

        self.inputs = {name: placed(x, (0, 3, 1, 2)) for name, x in contest.inputs.items()}
        weights = {name: placed(x, (3, 2, 0, 1)) for name, x in contest.weights.items()}

        def forward(**inputs):
            return workload.compute(library, lambda name, *_: weights[name], **inputs)

        torch.compiler.reset()
        self.forward = torch.compile(forward, dynamic=False) if compiled else forward
        self.optimizer = None
        if workload.optimizer:
            trained = [weight.requires_grad_() for weight in weights.values()]
            self.optimizer = torch.optim.Adam(trained, LEARNING_RATE, fused=True)

    def __call__(self):
        result = self.forward(**self.inputs)
        if self.optimizer:
            self.optimizer.zero_grad()
            result.backward()
            self.optimizer.step()
        torch.cuda.synchronize()
        return result

    def checked_result(self):
        *_, result = [self() for _ in range(CHECKED_STEP if self.optimizer else 1)]
        result = result.permute(0, 2, 3, 1) if result.ndim == 4 else result
        return result.detach().cpu().numpy()
