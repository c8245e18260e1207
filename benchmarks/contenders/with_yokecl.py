"""yokecl with no options."""

import functools

import yokecl as yk
from benchmarks.machine import Runtime
from benchmarks.timing import Call
from benchmarks.workloads import Allocator, Job, get_source


def _bind_kernel(job: Job, kernel_name: str, team: str | list[yk.Device] | None) -> Call:
    kernel = yk.Program(get_source(kernel_name), devices=team)[kernel_name]
    return functools.partial(kernel, job.global_size, *job.arrays, *job.scalars)


def create_pinned_allocator(runtime: Runtime | None) -> Allocator:
    """yokecl's allocator, which pins memory where there is a discrete GPU."""
    return yk.empty


def create_call(job: Job, runtime: Runtime | None) -> Call:
    """On `runtime` alone, or on the default team."""
    return _bind_kernel(job, job.workload, str(runtime.index) if runtime else None)


def create_masked_call(job: Job, runtime: Runtime) -> Call:
    """The twin of the workload's kernel whose indices are provably in bounds."""
    return _bind_kernel(job, f"{job.workload}_masked", str(runtime.index))


def create_split_call(job: Job, runtime: None, gpu_share: float) -> Call:
    """With the fixed fraction `gpu_share` of the work on the GPU, and the rest on the CPU."""
    gpu, cpu = yk.devices("gpu")[0], yk.devices("cpu")[0]
    team = [gpu.replace(weight=gpu_share), cpu.replace(weight=1 - gpu_share)]
    return _bind_kernel(job, job.workload, team)
