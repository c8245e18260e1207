"""The kernel's own text under PyOpenCL, with the host code in its best forms."""

import functools
import math
import warnings
from typing import Any

import numpy as np
import pyopencl as cl

from benchmarks.machine import Runtime
from benchmarks.timing import Call
from benchmarks.workloads import MIB, Allocator, Array, Job, Shape, get_source

_FLAGS = cl.mem_flags
_BAND_BYTES = 16 * MIB
_MIN_BAND_COUNT = 8


@functools.cache
def get_context(runtime: Runtime) -> cl.Context:
    """This process's context on `runtime`."""
    platform = next(p for p in cl.get_platforms() if p.name == runtime.platform_name)
    return cl.Context([next(d for d in platform.get_devices() if d.name == runtime.device_name)])


@functools.cache
def build_program(runtime: Runtime, source: str) -> cl.Program:
    """`source`, built once for `runtime`."""
    with warnings.catch_warnings(action="ignore"):
        return cl.Program(get_context(runtime), source).build()


def create_kernel(runtime: Runtime, job: Job, memories: list[Any]) -> cl.Kernel:
    """The job's kernel, with `memories` and the job's scalars as its arguments."""
    kernel = cl.Kernel(build_program(runtime, get_source(job.workload)), job.workload)
    kernel.set_args(*memories, *map(np.int32, job.scalars))
    return kernel


def create_memories(runtime: Runtime, job: Job, host_flag: int = 0) -> list[Any]:
    """A buffer or an image for each array. `host_flag` is USE_HOST_PTR, COPY_HOST_PTR or 0."""
    context, flags = get_context(runtime), _FLAGS.READ_WRITE | host_flag
    memories = []
    for array in job.arrays:
        hostbuf = array if host_flag else None
        if job.workload.startswith("image"):
            pixel = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
            memory = cl.create_image(context, flags, pixel, array.shape[::-1], hostbuf=hostbuf)
        else:
            memory = cl.Buffer(context, flags, array.nbytes, hostbuf)
        memories.append(memory)
    return memories


def create_pinned_allocator(runtime: Runtime) -> Allocator:
    """An allocator of mapped ALLOC_HOST_PTR memory."""
    queue = cl.CommandQueue(get_context(runtime))

    def allocate(shape: Shape, dtype: Any) -> Array:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = cl.Buffer(queue.context, _FLAGS.READ_WRITE | _FLAGS.ALLOC_HOST_PTR, nbytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(queue, buffer, access, 0, shape, dtype)[0]

    return allocate


def create_call(job: Job, runtime: Runtime) -> Call:
    """Write, launch and read, on memory objects that are created once. Only the read blocks."""
    queue, memories = cl.CommandQueue(get_context(runtime)), create_memories(runtime, job)
    kernel = create_kernel(runtime, job, memories)
    uploads = list(zip(memories, job.uploaded_arrays, strict=False))
    is_image = isinstance(memories[-1], cl.Image)
    extent = {"origin": (0, 0), "region": job.global_size} if is_image else {}

    def call() -> object:
        # An event's destructor waits for its copy, so the events outlive the read.
        events = [cl.enqueue_copy(queue, *pair, is_blocking=False, **extent) for pair in uploads]
        cl.enqueue_nd_range_kernel(queue, kernel, job.global_size, None)
        cl.enqueue_copy(queue, job.output, memories[-1], **extent)
        return events

    return call


def create_zero_copy_call(job: Job, runtime: Runtime) -> Call:
    """A launch and a map, on USE_HOST_PTR memory objects that are created once."""
    queue = cl.CommandQueue(get_context(runtime))
    memories = create_memories(runtime, job, _FLAGS.USE_HOST_PTR)
    kernel, output = create_kernel(runtime, job, memories), job.output
    is_image = isinstance(memories[-1], cl.Image)
    enqueue_map = cl.enqueue_map_image if is_image else cl.enqueue_map_buffer
    extent = ((0, 0), job.global_size) if is_image else (0,)
    layout = (*extent, output.shape, output.dtype)

    def call() -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, job.global_size, None)
        mapped, *_ = enqueue_map(queue, memories[-1], cl.map_flags.READ, *layout, is_blocking=False)
        mapped.base.release(queue)
        queue.finish()

    return call


def create_pipelined_call(job: Job, runtime: Runtime) -> Call | None:
    """Bands of rows on three queues, so that uploads, kernels and downloads overlap."""
    if job.halo_rows is None:
        return None
    buffers, output, halo_rows = create_memories(runtime, job), job.output, job.halo_rows
    kernel = create_kernel(runtime, job, buffers)
    upload, compute, download = (cl.CommandQueue(get_context(runtime)) for _ in range(3))
    band_count = max(max(array.nbytes for array in job.arrays) // _BAND_BYTES, _MIN_BAND_COUNT)

    def call() -> object:
        events, uploaded_rows = [], 0
        for band in range(band_count):
            dependencies = []
            for source in job.inputs:
                stop = min(len(source) * (band + 1) // band_count + halo_rows, len(source))
                rows, offset = source[uploaded_rows:stop], uploaded_rows * source.strides[0]
                dependencies.append(
                    cl.enqueue_copy(upload, buffers[0], rows, dst_offset=offset, is_blocking=False)
                )
                uploaded_rows = stop
                upload.flush()
            start, stop = (len(output) * edge // band_count for edge in (band, band + 1))
            size = (*job.global_size[:-1], stop - start)
            origin = (0,) * (len(size) - 1) + (start,)
            launch = cl.enqueue_nd_range_kernel(compute, kernel, size, None, origin, dependencies)
            compute.flush()
            read = cl.enqueue_copy(
                download,
                output[start:stop],
                buffers[-1],
                src_offset=start * output.strides[0],
                wait_for=[launch],
                is_blocking=False,
            )
            download.flush()
            events += [*dependencies, read]
        download.finish()
        return events

    return call
