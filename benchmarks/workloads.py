"""The benchmark's cases, and the kernel source and arrays of each."""

import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Shape = tuple[int, ...]
type Allocator = Callable[[Shape, Any], Array]

MIB = 1 << 20
GATHER_TABLE_LENGTH = 1 << 16
_RANDOM_PERIOD = 1_000_003
"""A prime, so that no row of an input repeats the row above it."""


class Case(NamedTuple):
    """A workload, named after its kernel, at a global size of `width` x `height` work-items."""

    workload: str
    width: int
    height: int = 1

    @property
    def name(self) -> str:
        """The key of the case in the results."""
        if self.height > 1:
            return f"{self.workload} {self.width}x{self.height}"
        is_large = self.width >= MIB
        return f"{self.workload} {f'{self.width // MIB}M' if is_large else self.width}"

    @property
    def item_count(self) -> int:
        """The number of work-items."""
        return self.width * self.height


def list_cases(has_gpu: bool) -> list[Case]:
    """The cases in order of priority. The largest arrays are 1 GiB with a GPU, else 256 MiB."""
    max_side = 16384 if has_gpu else 8192
    return [
        Case("elementwise", max_side**2),
        Case("blur3", max_side, max_side),
        Case("transpose", 4096, 4096),
        Case("matmul", 1024, 1024),
        Case("median3", 2048, 2048),
        Case("mandelbrot", 2048, 2048),
        Case("elementwise", 16 * MIB),
        Case("elementwise", 1024),
        Case("blur3", 5003, 3511),
        Case("rotate90", 5003, 3511),
        Case("image_blur3", 2048, 2048),
        Case("gather", 16 * MIB),
        Case("histogram_int", 4 * MIB),
        Case("histogram", 16 * MIB),
        Case("blur9", 2048, 2048),
        Case("grey", 32 * MIB),
        Case("enlarge", 4096, 4096),
        Case("nbody", 8192),
        Case("matmul", 2048, 2048),
    ]


def shrink_case(case: Case) -> Case:
    """The same workload at a size that only checks the code."""
    if case.height == 1:
        return case._replace(width=2048)
    if case.width % 2:
        return case._replace(width=139, height=83)
    return case._replace(width=128, height=128)


def get_source(kernel_name: str) -> str:
    """The paragraph of kernels.cl that defines `kernel_name`."""
    paragraphs = Path(__file__).with_name("kernels.cl").read_text().split("\n\n")
    return next(text for text in paragraphs if f"kernel void {kernel_name}(" in text) + "\n"


@dataclass
class Job:
    """One launch. The kernel's parameters are the inputs, the output and then the scalars."""

    workload: str
    global_size: Shape
    inputs: list[Array]
    output: Array
    scalars: tuple[int, ...] = ()
    halo_rows: int | None = None
    """Rows of the only input that a band of the output needs beyond its own; None if not banded."""

    @property
    def accumulates(self) -> bool:
        """Whether the kernel adds to the output, which is then an input too."""
        return self.workload.startswith("histogram")

    @property
    def arrays(self) -> list[Array]:
        """The inputs and the output."""
        return [*self.inputs, self.output]

    @property
    def uploaded_arrays(self) -> list[Array]:
        """The arrays that a device with its own memory must receive."""
        return self.arrays if self.accumulates else self.inputs


def allocate_aligned(shape: Shape, dtype: Any) -> Array:
    """A page-aligned array, on huge pages like any large NumPy array."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    padded = np.empty(nbytes + mmap.PAGESIZE, np.uint8)
    return padded[-padded.ctypes.data % mmap.PAGESIZE :][:nbytes].view(dtype).reshape(shape)


def create_job(case: Case, allocate: Allocator = np.empty) -> Job:
    """The launch of `case`. The values of its inputs are the same in every process."""
    rng = np.random.default_rng(0)

    def create_input(shape: Shape, dtype: Any = np.float32, stop: int = 256) -> Array:
        array = allocate(shape, dtype)
        flat, count = array.reshape(-1), min(array.size, _RANDOM_PERIOD)
        is_float = dtype is np.float32
        values = rng.random(count, dtype) if is_float else rng.integers(0, stop, count, dtype)
        for start in range(0, flat.size, count):
            flat[start : start + count] = values[: flat.size - start]
        return array

    def create_output(shape: Shape, dtype: Any = np.float32) -> Array:
        array = allocate(shape, dtype)
        array.fill(0)
        return array

    workload, width, height = case
    size = (width, height) if height > 1 else (width,)
    shape = size[::-1]
    match workload:
        case "elementwise":
            return Job(workload, size, [create_input(shape)], create_output(shape), halo_rows=0)
        case "blur3" | "blur9" | "median3":
            radius = int(workload[-1]) // 2
            return Job(workload, size, [create_input(shape)], create_output(shape), size, radius)
        case "image_blur3":
            return Job(workload, size, [create_input(shape)], create_output(shape))
        case "transpose" | "rotate90":
            return Job(workload, size, [create_input(shape)], create_output(size), size)
        case "grey":
            rgb = create_input((width, 3), np.uint8)
            return Job(workload, size, [rgb], create_output(shape, np.uint8), halo_rows=0)
        case "enlarge":
            source = create_input((height // 4, width // 4), np.int32)
            return Job(workload, size, [source], create_output(shape, np.int32), (width,), 0)
        case "mandelbrot":
            return Job(workload, size, [], create_output(shape, np.int32), size, 0)
        case "matmul":
            factors = [create_input(shape), create_input(shape)]
            return Job(workload, size, factors, create_output(shape), (width,))
        case "histogram" | "histogram_int":
            dtype, bin_count = (np.uint8, 256) if workload == "histogram" else (np.int32, 1024)
            values = create_input(shape, dtype, bin_count)
            return Job(workload, size, [values], create_output((bin_count,), np.int32))
        case "gather":
            indices = create_input(shape, np.int32, GATHER_TABLE_LENGTH)
            table = create_input((GATHER_TABLE_LENGTH,))
            return Job(workload, size, [indices, table], create_output(shape))
        case "nbody":
            return Job(workload, size, [create_input((width, 4))], create_output((width, 4)), size)
    raise ValueError(f"unknown workload {workload!r}")
