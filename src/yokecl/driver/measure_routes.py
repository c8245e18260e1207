"""The ways in which OpenCL gets an array to a kernel and the result back to the host."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from yokecl.driver import api
from yokecl.driver.plain import Plain

type Words = NDArray[np.uint32]
type Step = Callable[[], object]

SOURCE = """
kernel void add_one(global const uint *src, global uint *dst) {
    size_t i = get_global_id(0);
    dst[i] = src[i] + 1;
}
#ifdef __IMAGE_SUPPORT__
constant sampler_t nearest =
    CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
kernel void add_one_to_image(read_only image2d_t src, write_only image2d_t dst) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(dst, at, read_imageui(src, nearest, at) + 1);
}
#endif
"""

_PAGE = 4096
_IN, _OUT = cl.mem_flags.READ_ONLY, cl.mem_flags.WRITE_ONLY
_READ, _WRITE = cl.map_flags.READ, cl.map_flags.WRITE


class Route(NamedTuple):
    """One way, set up. Each step returns only when it is finished."""

    trip: Step
    """From values on the host, through a kernel that adds one, to a result on the host."""
    result: Callable[[], Words]
    up: Step | None = None
    """The copies by themselves, where the way has any that the host asks for."""
    down: Step | None = None
    both: Step | None = None
    """Both copies at once, on a queue each."""


type Way = Callable[[Plain, Words], AbstractContextManager[Route]]


@contextmanager
def _ordinary(plain: Plain, values: Words) -> Iterator[Route]:
    yield _copying(plain, values, np.zeros_like(values))


@contextmanager
def _pinned(plain: Plain, values: Words) -> Iterator[Route]:
    with pinned_like(plain, values) as src, pinned_like(plain, values) as dst:
        src[:] = values
        yield _copying(plain, src, dst)


def _copying(plain: Plain, src: Words, dst: Words) -> Route:
    there, back = (cl.Buffer(plain.context, flags, src.nbytes) for flags in (_IN, _OUT))
    second_queue = cl.CommandQueue(plain.context)
    up = partial(cl.enqueue_copy, plain.queue, there, src)
    down = partial(cl.enqueue_copy, plain.queue, dst, back)

    def trip() -> None:
        up()
        plain.kernels["add_one"](plain.queue, src.shape, None, there, back)
        down()

    def both() -> None:
        upload = cl.enqueue_copy(second_queue, there, src, is_blocking=False)
        second_queue.flush()
        down()
        upload.wait()

    return Route(trip, dst.copy, up, down, both)


@contextmanager
def _host_pointer(plain: Plain, values: Words, past_page: int) -> Iterator[Route]:
    src, dst = _placed(values, past_page), _placed(np.zeros_like(values), past_page)
    buffers = [
        cl.Buffer(plain.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
        for flags, array in ((_IN, src), (_OUT, dst))
    ]
    yield _mapping(plain, values, *buffers)
    plain.queue.finish()


@contextmanager
def _driver_memory(plain: Plain, values: Words) -> Iterator[Route]:
    there, back = (
        cl.Buffer(plain.context, flags | cl.mem_flags.ALLOC_HOST_PTR, values.nbytes)
        for flags in (_IN, _OUT)
    )
    with _mapped(plain, there, _WRITE) as src:
        src[:] = values
    yield _mapping(plain, values, there, back)


def _mapping(plain: Plain, values: Words, there: cl.Buffer, back: cl.Buffer) -> Route:
    def trip() -> None:
        # A program would make its input under the first map, and use its result under the second.
        with _mapped(plain, there, _WRITE):
            pass
        plain.kernels["add_one"](plain.queue, values.shape, None, there, back)
        with _mapped(plain, back, _READ):
            pass

    def result() -> Words:
        with _mapped(plain, back, _READ) as dst:
            return dst.copy()

    return Route(trip, result)


@contextmanager
def _images(plain: Plain, values: Words) -> Iterator[Route]:
    pixels = values.size // 4
    width = 1 << (pixels.bit_length() // 2)
    size = (width, pixels // width)
    rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT32)
    there, back = (cl.create_image(plain.context, flags, rgba, size) for flags in (_IN, _OUT))
    dst = np.zeros_like(values)
    up = partial(cl.enqueue_copy, plain.queue, there, values, origin=(0, 0), region=size)
    down = partial(cl.enqueue_copy, plain.queue, dst, back, origin=(0, 0), region=size)

    def trip() -> None:
        up()
        plain.kernels["add_one_to_image"](plain.queue, size, None, there, back)
        down()

    yield Route(trip, dst.copy, up, down)


def ways(plain: Plain) -> dict[str, Way]:
    """The ways that this device has. Each takes values whose count is a power of two."""
    found: dict[str, Way] = {
        "read and write": _ordinary,
        "read and write, pinned": _pinned,
        "USE_HOST_PTR, aligned": partial(_host_pointer, past_page=0),
        # Where malloc, and so NumPy, starts a large array.
        "USE_HOST_PTR, not aligned": partial(_host_pointer, past_page=16),
        "ALLOC_HOST_PTR and map": _driver_memory,
    }
    if "add_one_to_image" in plain.kernels:
        found["images"] = _images
    return found


def pinned_like(plain: Plain, values: Words) -> AbstractContextManager[Words]:
    """Host memory from which a discrete GPU copies without the driver's own staging."""
    buffer = cl.Buffer(plain.context, cl.mem_flags.ALLOC_HOST_PTR, values.nbytes)
    return _mapped(plain, buffer, _READ | _WRITE)


@contextmanager
def _mapped(plain: Plain, buffer: cl.Buffer, flags: int) -> Iterator[Words]:
    array, _ = api.map_buffer(plain.queue, buffer, flags, 0, (buffer.size // 4,), np.uint32)
    try:
        yield array
    finally:
        array.base.release(plain.queue).wait()


def _placed(values: Words, past_page: int) -> Words:
    room = np.empty(values.nbytes + _PAGE, np.uint8)
    start = (past_page - room.ctypes.data) % _PAGE
    array = room[start : start + values.nbytes].view(np.uint32)
    array[:] = values
    return array
