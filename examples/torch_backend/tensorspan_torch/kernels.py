"""A function for each primitive, and for the composites that PyTorch does well."""

import torch
from torch.nn import functional

SAME_NAME = """neg abs exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh erf erfc floor ceil add sub mul atan2 maximum minimum not_equal less less_equal
sigmoid"""


def torch_dtype(dtype):
    return getattr(torch, dtype.name)


def cast(x, dtype):
    target = torch_dtype(dtype)
    if not x.is_floating_point() or dtype.kind not in "iu":
        return x.to(target)
    limits, x = torch.iinfo(target), x.double().nan_to_num(0)
    whole = x.clamp(min=limits.min).long()
    return torch.where(x >= float(limits.max), limits.max, whole).to(target)


def div(x, y):
    if x.is_floating_point():
        return x / y
    # Dividing by 0, or the smallest integer by -1, would stop the process.
    trivial = (y == 0) | (y.long() == -1)
    return torch.where(trivial, x * y, x.div(y.masked_fill(trivial, 1), rounding_mode="trunc"))


def rem(x, y):
    if not x.is_floating_point():
        return (x - div(x, y) * y) * (y != 0)
    # On a CPU, fmod gives NaN where x / y overflows, so large multiples of y are taken out first.
    step = 2.0 ** (800 if x.dtype == torch.float64 else 100)
    return x.fmod(y * step * step).fmod(y * step).fmod(y)


def power(x, y):
    return x.pow(y) if x.is_floating_point() else x.pow(y.clamp(min=0)) * (y >= 0)


def slice_(x, starts, steps, shape):
    for axis, (start, step, count) in enumerate(zip(starts, steps, shape, strict=True)):
        if step < 0:  # PyTorch's strides are never negative.
            x, start, step = x.flip(axis), x.shape[axis] - 1 - start, -step
        x = x[(slice(None),) * axis + (slice(start, start + count * step, step),)]
    return x


def pad(x, filler, before, after, between):
    shape, inside = [], []
    for size, low, high, gap in zip(x.shape, before, after, between, strict=True):
        end = low + size + (size - 1) * gap
        shape.append(end + high)
        inside.append(slice(low, end, gap + 1))
    result = filler.expand(shape).clone()
    result[tuple(inside)] = x
    return result


def gather(x, indices, axis):
    picked = x.index_select(axis, indices.clamp(0, x.shape[axis] - 1).flatten())
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def scatter(x, indices, rows, combine):
    inside = (indices >= 0) & (indices < len(x))
    indices, rows = indices[inside].long(), rows[inside]
    if combine == "set":  # Duplicates all write the last of their rows, so their order is free.
        turns = torch.arange(len(indices), device=x.device)
        last = turns.new_zeros(len(x)).scatter_reduce(0, indices, turns, "amax")
        return x.index_put([indices], rows[last[indices]])
    targets = indices.reshape([-1] + [1] * (x.ndim - 1)).expand(rows.shape)
    return x.scatter_reduce(0, targets, rows, {"add": "sum", "max": "amax", "min": "amin"}[combine])


def reduce_prod(x, axes):
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def matmul(a, b):
    if a.is_floating_point():
        return a @ b
    # CUDA has no product of integer matrices.
    return sum(a[..., k : k + 1] * b[..., k : k + 1, :] for k in range(a.shape[-1]))


def unfold(x, window, strides, dilations):
    for axis, taps, stride, dilation in zip((1, 2), window, strides, dilations, strict=True):
        x = x.unfold(axis, (taps - 1) * dilation + 1, stride)[..., ::dilation]
    return x.permute(0, 1, 2, 4, 5, 3)


def fold(x, size, strides, dilations):
    image = x.new_zeros(len(x), *size, x.shape[-1])
    windows = unfold(image, x.shape[3:5], strides, dilations)
    for i in range(x.shape[3]):
        for j in range(x.shape[4]):
            windows[:, :, :, i, j].add_(x[:, :, :, i, j])
    return image


def conv2d(x, filters, strides, dilations, padding, groups):
    image = functional.pad(x.permute(0, 3, 1, 2), (*padding[1], *padding[0]))
    weights = filters.permute(3, 2, 0, 1).contiguous()
    # Unlike matmul, cuDNN uses TF32 unless it is told not to, and TF32 keeps only 10 bits.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result = functional.conv2d(image, weights, None, strides, 0, dilations, groups)
    return result.permute(0, 2, 3, 1)


def full(shape, value, dtype, device):
    wide = torch.float64 if dtype.kind == "f" else torch.int64
    return torch.full((), value, dtype=wide, device=device).to(torch_dtype(dtype)).expand(shape)


KERNELS = {name: getattr(torch, name) for name in SAME_NAME.split()} | {
    "copy": torch.clone,
    "rint": torch.round,
    "bit_not": torch.bitwise_not,
    "bit_and": torch.bitwise_and,
    "bit_or": torch.bitwise_or,
    "bit_xor": torch.bitwise_xor,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "equal": torch.eq,
    "is_nan": torch.isnan,
    "is_inf": torch.isinf,
    "select": torch.where,
    "pow": power,
    "slice": slice_,
    "iota": lambda size, dtype, device: torch.arange(size, dtype=torch_dtype(dtype), device=device),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.permute(axes),
    "broadcast": lambda x, shape: x.expand(shape),
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "reduce_sum": lambda x, axes: x.sum(axes, keepdim=True),
    "reduce_max": lambda x, axes: x.amax(axes, keepdim=True),
    "reduce_min": lambda x, axes: x.amin(axes, keepdim=True),
    "argmax": lambda x, axis: x.argmax(axis, keepdim=True),
    "argmin": lambda x, axis: x.argmin(axis, keepdim=True),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "cumprod": lambda x, axis: x.cumprod(axis),
    "argsort": lambda x, descending: x.argsort(dim=-1, descending=descending, stable=True).int(),
    "softmax": lambda x: x.softmax(-1),
}
NAMED = (cast, div, rem, full, pad, gather, scatter, reduce_prod, matmul, unfold, fold, conv2d)
KERNELS |= {function.__name__: function for function in NAMED}
