"""Who runs each case: yokecl on several teams, the peers, and a copy as the memory bound.

A contender is a function `(job, runtime, *arguments)` in a module `with_LIBRARY`. It prepares what
it can reuse and returns the call to time, or None if the library has no form of the workload.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from benchmarks.machine import Runtime, is_installed
from benchmarks.workloads import MIB, Case

_GPU_SHARES = (0.25, 0.5, 0.75)
_MEMORY_BOUND_WORKLOADS = ("elementwise", "blur3", "transpose", "rotate90")
_SINGLE_DEVICE_WORKLOADS = ("elementwise", "blur3", "matmul", "mandelbrot")
"""For these, each member of a default team of several is also timed alone."""
_MODULE_NAMES = {"pytorch": "torch", "opencv": "cv2"}


class Contender(NamedTuple):
    """One column of the results."""

    name: str
    library: str
    runtime: Runtime | None = None
    function_name: str = "create_call"
    memory: Literal["ordinary", "aligned", "pinned"] = "ordinary"
    """Pinned arrays come from `create_pinned_allocator(runtime)` of the library's module."""
    arguments: tuple[Any, ...] = ()
    starts_cold: bool = False
    """It runs in a new process with empty caches, and its first launches are recorded."""


def is_yokecl(name: str) -> bool:
    """Whether the contender `name` is yokecl."""
    return name.startswith("yokecl")


def is_copy(name: str) -> bool:
    """Whether the contender `name` only copies the input, and so is a bound and not a peer."""
    return name.startswith("Copy")


def is_peer(name: str) -> bool:
    """Whether the contender `name` computes the workload without yokecl."""
    return not is_yokecl(name) and not is_copy(name)


def list_contenders(case: Case, runtimes: list[Runtime]) -> list[Contender]:
    """The contenders for `case` whose libraries are installed."""
    contenders = [*_list_yokecl(case, runtimes), *_list_peers(case, runtimes)]
    if case.workload in _MEMORY_BOUND_WORKLOADS and case.item_count > 1024:
        contenders += [
            Contender("Copy, NumPy", "numpy", function_name="create_copy_call"),
            Contender("Copy, Numba", "numba", function_name="create_copy_call"),
        ]
    return [
        contender
        for contender in contenders
        if is_installed(_MODULE_NAMES.get(contender.library, contender.library))
    ]


def _list_yokecl(case: Case, runtimes: list[Runtime]) -> Iterator[Contender]:
    has_team = sum(runtime.is_in_default_team for runtime in runtimes) > 1
    yield Contender("yokecl", "yokecl", starts_cold=True)
    for runtime in runtimes:
        is_outside_team = not runtime.is_in_default_team
        if is_outside_team or (has_team and case.workload in _SINGLE_DEVICE_WORKLOADS):
            name = f"yokecl, {runtime.label}"
            yield Contender(name, "yokecl", runtime, starts_cold=is_outside_team)
        if case.workload in ("gather", "histogram_int") and not has_team:
            name = f"yokecl masked, {runtime.label}"
            yield Contender(name, "yokecl", runtime, "create_masked_call")
    if any(runtime.is_discrete for runtime in runtimes) and case.item_count > 1024:
        yield Contender("yokecl pinned", "yokecl", memory="pinned")
        if case.item_count >= 64 * MIB:
            for share in _GPU_SHARES:
                name = f"yokecl pinned, {share:.0%} on the GPU"
                yield Contender(name, "yokecl", None, "create_split_call", "pinned", (share,))


def _list_peers(case: Case, runtimes: list[Runtime]) -> Iterator[Contender]:
    # One launch of the textbook product at 2048 takes a CPU runtime up to half a minute.
    is_too_slow_on_cpu = case.workload == "matmul" and case.width > 1024
    for runtime in runtimes:
        label = runtime.label
        # On a CPU, copies can win only for tiny arrays or through the layout of an image.
        if runtime.is_discrete or case.workload in ("elementwise", "image_blur3"):
            yield Contender(f"PyOpenCL reused, {label}", "pyopencl", runtime)
        if runtime.is_discrete:
            yield Contender("PyOpenCL pinned", "pyopencl", runtime, memory="pinned")
            yield Contender(
                "PyOpenCL pipelined", "pyopencl", runtime, "create_pipelined_call", "pinned"
            )
            yield Contender("CuPy", "cupy")
            yield Contender("CuPy pinned", "cupy", memory="pinned")
            yield Contender("PyTorch, GPU", "pytorch", runtime, "create_gpu_call")
        elif not is_too_slow_on_cpu:
            name = f"PyOpenCL zero-copy, {label}"
            yield Contender(name, "pyopencl", runtime, "create_zero_copy_call", "aligned")
    yield Contender("Numba", "numba")
    yield Contender("Halide", "halide")
    yield Contender("PyTorch, CPU", "pytorch")
    yield Contender("OpenCV", "opencv")
    yield Contender("NumPy", "numpy")
