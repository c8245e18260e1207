"""Times `yk.stream` beside frame loops in PyOpenCL, CuPy and OpenCV."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyopencl as cl

import yokecl as yk
from benchmarks import timing
from benchmarks.contenders import is_yokecl, with_pyopencl
from benchmarks.machine import Runtime, is_installed
from benchmarks.workloads import Array, Shape

type FrameLoop = Callable[[Iterable[Array]], Iterator[Array]]

FRAME_SHAPES = {"VGA": (480, 640), "1080p": (1080, 1920), "4K": (2160, 3840)}
_SOURCE = """kernel void invert(global const uint *src, global uint *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)] ^ 0x00ffffff;
}"""
_DISTINCT_FRAME_COUNT = 8
_REPEAT_COUNT = 8
_RING_DEPTH = 4


class _FrameSlot:
    """A queue, a kernel and its two buffers."""

    def __init__(self, runtime: Runtime, output: Array) -> None:
        context = with_pyopencl.get_context(runtime)
        self.output, self.queue = output, cl.CommandQueue(context)
        self._buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, output.nbytes) for _ in "io"]
        self._kernel = cl.Kernel(with_pyopencl.build_program(runtime, _SOURCE), "invert")
        self._kernel.set_args(*self._buffers)

    def enqueue_frame(self, frame: Array) -> tuple[cl.Event, cl.Event]:
        """The events of the upload and of the download."""
        upload = cl.enqueue_copy(self.queue, self._buffers[0], frame, is_blocking=False)
        cl.enqueue_nd_range_kernel(self.queue, self._kernel, (frame.size,), None)
        download = cl.enqueue_copy(self.queue, self.output, self._buffers[1], is_blocking=False)
        self.queue.flush()
        return upload, download


def _run_ring(slots: list[_FrameSlot], frames: Iterable[Array]) -> Iterator[Array]:
    """One frame in flight for each slot. A frame's upload ends before the next frame is read."""
    in_flight: collections.deque[tuple[cl.Event, Array]] = collections.deque()

    def wait_for_oldest() -> Array:
        download, output = in_flight.popleft()
        download.wait()
        return output

    for frame, slot in zip(frames, itertools.cycle(slots)):
        upload, download = slot.enqueue_frame(frame)
        in_flight.append((download, slot.output))
        if len(in_flight) == len(slots):
            yield wait_for_oldest()
        upload.wait()
    while in_flight:
        yield wait_for_oldest()


def _create_library_loops(runtime: Runtime, shape: Shape) -> dict[str, FrameLoop]:
    loops: dict[str, FrameLoop] = {}
    output = np.zeros(shape, np.uint32)
    if is_installed("cv2"):
        import cv2

        def invert_with_opencv(frame: Array) -> Array:
            source, target = (array.view(np.uint8).reshape(*shape, 4) for array in (frame, output))
            cv2.bitwise_xor(source, (255, 255, 255, 0), target)
            return output

        loops["OpenCV"] = functools.partial(map, invert_with_opencv)
    if runtime.is_discrete and is_installed("cupy"):
        import cupy

        source, target = cupy.asarray(output), cupy.asarray(output)

        def invert_with_cupy(frame: Array) -> Array:
            source.set(frame)
            return cupy.bitwise_xor(source, np.uint32(0xFFFFFF), target).get(out=output)

        loops["CuPy"] = functools.partial(map, invert_with_cupy)
    return loops


def _create_yokecl_loop(selector: str | None, shape: Shape) -> FrameLoop:
    launch = functools.partial(yk.Program(_SOURCE, devices=selector).invert, shape[0] * shape[1])
    return lambda frames: yk.stream(launch, frames, (shape, np.uint32))


def _get_last_output(loop: FrameLoop, frames: list[Array], wrap_frames: Any = iter) -> Array:
    return collections.deque(loop(wrap_frames(frames * _REPEAT_COUNT)), 1)[0]


def time_frames(runtime: Runtime, shape: Shape, effort: timing.Effort) -> dict[str, float]:
    """Seconds per frame. Frames come from an iterator, as from a camera, or from a list."""
    rng = np.random.default_rng(0)
    frames = [rng.integers(0, 1 << 32, shape, np.uint32) for _ in range(_DISTINCT_FRAME_COUNT)]
    plain_loop = functools.partial(_run_ring, [_FrameSlot(runtime, np.zeros(shape, np.uint32))])
    yokecl_loop = _create_yokecl_loop(str(runtime.index), shape)
    loops = {"yokecl": yokecl_loop, "PyOpenCL loop": plain_loop}
    loops |= _create_library_loops(runtime, shape)
    runs: dict[str, tuple[Any, ...]] = {name: (loop, frames) for name, loop in loops.items()}
    if runtime.is_discrete:
        allocate_pinned = with_pyopencl.create_pinned_allocator(runtime)
        slots = [_FrameSlot(runtime, allocate_pinned(shape, np.uint32)) for _ in range(_RING_DEPTH)]
        ring = functools.partial(_run_ring, slots)
        mapped_frames = [allocate_pinned(shape, np.uint32) for _ in frames]
        for mapped_frame, frame in zip(mapped_frames, frames, strict=True):
            mapped_frame[...] = frame
        pinned_frames = [yk.array(frame) for frame in frames]
        runs |= {
            "PyOpenCL ring": (ring, frames),
            "PyOpenCL ring, pinned": (ring, mapped_frames),
            "yokecl pinned": (yokecl_loop, pinned_frames),
            "yokecl pinned list": (yokecl_loop, pinned_frames, list),
            "yokecl, default team": (_create_yokecl_loop(None, shape), frames),
        }
    calls = {name: functools.partial(_get_last_output, *run) for name, run in runs.items()}
    for name, call in calls.items():
        if is_yokecl(name):
            timing.repeat_for_tuning(call, effort.tuning_seconds / 3)
        if not np.array_equal(call(), frames[-1] ^ 0xFFFFFF):
            raise ValueError(f"wrong result from {name}")
    seconds = timing.time_alternately(calls, effort._replace(round_count=3))
    return {name: total / (len(frames) * _REPEAT_COUNT) for name, total in seconds.items()}
