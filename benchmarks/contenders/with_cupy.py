"""The kernel's own text as CUDA under CuPy, or cuBLAS for the matrix product."""

import math
import re

import cupy
import cupyx
import numpy as np

from benchmarks.timing import Call
from benchmarks.workloads import Allocator, Job, get_source

# CUDA launches whole blocks, so the kernel starts with a test of its ids against the global size.
_OPENCL_PRELUDE = """
#define kernel extern "C" __global__
#define get_global_id(d) (d ? blockIdx.y * blockDim.y + threadIdx.y \\
                            : (size_t)blockIdx.x * blockDim.x + threadIdx.x)
#define clamp(x, low, high) min(max(x, low), high)
#define atomic_inc(p) atomicAdd(p, 1)
#define rsqrt rsqrtf
typedef unsigned char uchar;
"""


def create_pinned_allocator(runtime: None) -> Allocator:
    """CuPy's allocator of page-locked arrays."""
    return cupyx.empty_pinned


def _translate_to_cuda(source: str, width: int, height: int = 1) -> str:
    guard = f"if (get_global_id(0) >= {width} || get_global_id(1) >= {height}) return;"
    return _OPENCL_PRELUDE + re.sub(r"\bglobal ", "", source).replace(") {\n", f") {{{guard}\n", 1)


def create_call(job: Job, runtime: None) -> Call:
    """Upload, launch and download, on device arrays that are allocated once."""
    *inputs, output = (cupy.empty(array.shape, array.dtype) for array in job.arrays)
    uploads = list(zip([*inputs, output], job.uploaded_arrays, strict=False))
    is_image = job.workload == "image_blur3"
    kernel_name, scalars = ("blur3", job.global_size) if is_image else (job.workload, job.scalars)
    source = _translate_to_cuda(get_source(kernel_name), *job.global_size)
    kernel = cupy.RawKernel(source, kernel_name)
    block = (256,) if len(job.global_size) == 1 else (32, 8)
    grid = tuple(math.ceil(size / side) for size, side in zip(job.global_size, block, strict=True))
    arguments = (*inputs, output, *map(np.int32, scalars))

    def call() -> None:
        for device_array, host_array in uploads:
            device_array.set(host_array)
        if job.workload == "matmul":
            cupy.matmul(*inputs, out=output)
        else:
            kernel(grid, block, arguments)
        output.get(out=job.output)

    return call
