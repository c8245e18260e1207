"""PyOpenCL as it is written by hand, for the comparisons that `demo` and `bench` print."""

import timeit
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from yokecl.errors import DeviceError


class Plain:
    """One device with a context, a queue and a built program."""

    def __init__(self, device: cl.Device, source: str) -> None:
        self.device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        with warnings.catch_warnings():
            # Intel's runtime writes a log for every successful build.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(self.context, source).build()
        self.kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}


@contextmanager
def failures_of(device: cl.Device) -> Iterator[None]:
    """Turn PyOpenCL's exceptions into a `DeviceError` that names the device."""
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"{device.name.strip()}: {error}") from error


def render(
    device: cl.Device, source: str, image: NDArray[Any], repeats: int, *values: Any
) -> float:
    """The least seconds to launch the only kernel over `image`, its first argument, and read it.

    Building and allocating are not timed, nor is a first run before the `repeats`.
    """
    with failures_of(device):
        plain = Plain(device, source)
        (kernel,) = plain.kernels.values()
        # An image may be larger than the largest buffer, so the kernel fills bands of rows.
        band = min(len(image), device.max_mem_alloc_size // image[0].nbytes)
        buffer = cl.Buffer(plain.context, cl.mem_flags.WRITE_ONLY, image[:band].nbytes)
        width = image.shape[1]

        def run() -> None:
            for first in range(0, len(image), band):
                rows = image[first : first + band]
                size = width, len(rows)
                kernel(plain.queue, size, None, buffer, *values, global_offset=(0, first))
                cl.enqueue_copy(plain.queue, rows, buffer)

        return min(timeit.repeat(run, number=1, repeat=repeats + 1)[1:])
