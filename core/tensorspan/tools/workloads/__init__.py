"""The workloads of `tensorspan bench` and the benchmarks: `SMALL` for CPUs, `LARGE` for GPUs."""

from __future__ import annotations

from tensorspan.tools.workloads import kernels, models
from tensorspan.tools.workloads.job import Built, Job, build
from tensorspan.tools.workloads.workload import Workload

__all__ = ["LARGE", "SMALL", "Built", "Job", "Workload", "build"]


def _by_name(*workloads: Workload) -> dict[str, Workload]:
    return {workload.name: workload for workload in workloads}


SMALL = _by_name(
    kernels.scalar_add(),
    models.regression_step(),
    kernels.gelu(2048),
    kernels.layer_norm(2048),
    kernels.softmax(2048),
    kernels.sums(2048, axis=0),
    kernels.matmul("matmul", (1024, 1024, 1024)),
    models.mlp_step(256),
    models.mobilenet_v2(1),
    models.resnet50("resnet50", 1),
)
LARGE = _by_name(
    kernels.gelu(8192),
    kernels.softmax(8192),
    kernels.layer_norm(8192),
    kernels.sums(8192, axis=0),
    kernels.sums(8192, axis=1),
    kernels.resize(16, 540, 960),
    kernels.matmul("matmul", (4096, 4096, 4096)),
    kernels.matmul("matmul_odd", (1000, 777, 1531)),
    kernels.matmul("matmul_thin", (32, 4096, 4096)),
    kernels.matmul("matmul_batched", (512, 64, 512), batch=(64,)),
    *(
        kernels.matmul(f"matmul_transposed_{operands}", (4096, 4096, 4096), transposed=operands)
        for operands in ("a", "b", "ab")
    ),
    kernels.matmul("matmul_half", (4096, 4096, 4096), dtype="float16"),
    kernels.conv(32, 56, 64),
    models.mlp_step(256),
    models.resnet50("resnet50_batch32", 32),
    models.resnet50("resnet50", 1),
    models.cnn_step(256),
    models.transformer_block(8, 512, 768, 12),
)
