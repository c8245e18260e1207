"""Images and samplers over NumPy arrays: formats and copies."""

import functools
import math
from typing import Any, NamedTuple

import pyopencl as cl

from yokecl.compiler.results import Box, Sampling
from yokecl.driver import api, host
from yokecl.driver.context import Context
from yokecl.driver.device import Device
from yokecl.driver.queue import Queue

_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}

CHANNEL_TYPES = {
    "f": {
        "uint8": "UNORM_INT8",
        "uint16": "UNORM_INT16",
        "int8": "SNORM_INT8",
        "int16": "SNORM_INT16",
        "float16": "HALF_FLOAT",
        "float32": "FLOAT",
    },
    "i": {"int8": "SIGNED_INT8", "int16": "SIGNED_INT16", "int32": "SIGNED_INT32"},
    "ui": {"uint8": "UNSIGNED_INT8", "uint16": "UNSIGNED_INT16", "uint32": "UNSIGNED_INT32"},
}
"""By the suffix of `read_image` and `write_image`, the array types that they can take."""


class Format(NamedTuple):
    """An array as an image."""

    extent: tuple[int, ...]
    """Pixels, x first."""
    channels: int
    channel_type: str
    pixel_bytes: int

    @property
    def cl(self) -> Any:
        """The `pyopencl.ImageFormat`."""
        order = getattr(cl.channel_order, _ORDERS[self.channels])
        return cl.ImageFormat(order, getattr(cl.channel_type, self.channel_type))

    @property
    def pitches(self) -> tuple[int, ...]:
        """The array's bytes per row and, in three dimensions, per slice."""
        dims = range(1, len(self.extent))
        return tuple(self.pixel_bytes * math.prod(self.extent[:dim]) for dim in dims)

    def bounds(self, pixels: Box) -> tuple[int, int]:
        """The first byte of a box, and the byte after its last."""
        steps = list(zip(pixels, (self.pixel_bytes, *self.pitches), strict=True))
        last = sum(ids[-1] * step for ids, step in steps)
        return sum(ids[0] * step for ids, step in steps), last + self.pixel_bytes


def prefers_buffers(device: Device) -> bool:
    """Whether images are lowered to buffers: to avoid a copy, or for lack of an image unit."""
    is_cpu = device.kind == "cpu" and not device.simulated
    return device.transfer == "shared" or is_cpu or not device.max_image_2d


def supported(context: Context, device: Device, form: Format, write: bool) -> bool:
    """Whether the device has images of this format."""
    if not device.max_image_2d:
        return False
    kind = cl.mem_object_type.IMAGE2D if len(form.extent) == 2 else cl.mem_object_type.IMAGE3D
    return form.cl in api.image_formats(context.cl, _access(write), kind)


def _access(write: bool) -> Any:
    return cl.mem_flags.WRITE_ONLY if write else cl.mem_flags.READ_ONLY


def _shape(pixels: Box) -> tuple[int, ...]:
    return tuple(map(len, pixels))


def create(context: Context, form: Format, pixels: Box) -> api.Memory:
    """An image in the device's own memory, the size of `pixels`."""
    return api.create_image(context.cl, api.READ_WRITE, form.cl, _shape(pixels))


def copy(
    queue: Queue, image: api.Memory, form: Format, address: int, pixels: Box, *, upward: bool
) -> None:
    """Enqueue a copy between a box of the array at `address` and an image of that size."""
    start, stop = form.bounds(pixels)
    shape = _shape(pixels)
    row_pitch, slice_pitch = (*form.pitches, 0)[:2]
    queue.exposed |= not upward
    queue.enqueue(
        "upload" if upward else "download",
        math.prod(shape) * form.pixel_bytes,
        api.write_image if upward else api.read_image,
        *(image, (0,) * len(shape), shape, host.view(address + start, stop - start)),
        *(row_pitch, slice_pitch, None, False),
    )


@functools.lru_cache(64)
def sampler(context: Context, sampling: Sampling) -> Any:
    """The sampler object for a `sampler_t` argument."""
    return api.Sampler(
        context.cl,
        sampling.normalized,
        getattr(cl.addressing_mode, sampling.addressing.upper()),
        getattr(cl.filter_mode, sampling.filter.upper()),
    )
