"""Modelled copies and maps, with the signatures of PyOpenCL's."""

import numpy as np

from tests.models.memory import Mapping, Memory, bytes_of
from tests.models.queues import Write
from yokecl.driver import api


def _copy(upward, queue, memory, inside, outside, span, blocking):
    """Between `inside`, which is part of `memory`, and `outside`, part of the host's `span`."""
    machine, start = queue.machine, span.ctypes.data
    queue.context.call("copy", queue.device)
    own = memory.home is not None and start == memory.extent[0] and outside.size == memory.size
    pinned = any(
        each.pinned and each.maps and 0 <= start - each.data.ctypes.data <= each.size - span.size
        for each in queue.audit.live(Memory)
    )

    def work(activity):
        activity.uses[0].writes = upward
        if own:
            memory.unpublished = False
            machine.copied["hidden"] += inside.size * memory.copied
        else:
            machine.copied["pinned" if pinned else "pageable"] += inside.size
        target, source = (inside, outside) if upward else (outside, inside)
        return [] if own and not memory.copied else [Write(target, source.copy())]

    event = queue.enqueue("transfer", [memory], work, (start, start + span.size))
    if blocking:
        event.wait()
    return event


def copy_buffer(upward, queue, buffer, hostbuf, offset=0, wait_for=None, is_blocking=True):
    outside = bytes_of(hostbuf)
    queue.audit.insist(0 <= offset <= buffer.size - outside.size, "a copy is out of bounds")
    inside = buffer.data[offset : offset + outside.size]
    event = _copy(upward, queue, buffer, inside, outside, outside, is_blocking)
    for earlier in wait_for or ():
        queue.audit.require(is_blocking, "the model knows wait lists only on blocking copies")
        earlier.wait()
    return event


def copy_rect(upward, queue, buffer, hostbuf, *geometry):
    origin, host_origin, (width, rows), (pitch,), (host_pitch,), _, is_blocking = geometry

    def rectangle(data, corner, pitch):
        start = corner[1] * pitch + corner[0]
        fits = width <= pitch and 0 <= start <= data.size - (rows - 1) * pitch - width
        queue.audit.insist(fits, "a copy is out of bounds")
        return np.ndarray((rows, width), np.uint8, data, start, (pitch, 1))

    whole_rows = origin[0] + width <= pitch and (origin[1] + rows) * pitch <= buffer.data.size
    queue.audit.insist(whole_rows, "NVIDIA refuses a rectangle outside the buffer's whole rows")
    span = bytes_of(hostbuf)
    ends = rectangle(buffer.data, origin, pitch), rectangle(span, host_origin, host_pitch)
    queue.machine.calls["rectangle"] += 1
    return _copy(upward, queue, buffer, *ends, span, is_blocking)


def copy_image(upward, queue, image, origin, region, hostbuf, *rest):
    row_pitch, slice_pitch, _, is_blocking = rest
    inside, span = image.region(origin, region), bytes_of(hostbuf)
    queue.audit.insist(row_pitch >= inside.shape[-1], "an image's row pitch is too small")
    queue.audit.insist(len(region) == 3 or not slice_pitch, "a 2-D image has a slice pitch")
    strides = (slice_pitch, row_pitch, 1)[-inside.ndim :]
    outside = np.ndarray(inside.shape, np.uint8, span, 0, strides)
    return _copy(upward, queue, image, inside, outside, span, is_blocking)


def map_buffer(queue, memory, flags, offset, shape, dtype, is_blocking=True):
    queue.context.call("map", queue.device)
    size = shape * np.dtype(dtype).itemsize
    queue.audit.insist(0 <= offset < offset + size <= memory.size, "a map is out of bounds")
    known = not queue.device.embedded or flags <= api.MAP_READ | api.MAP_WRITE
    queue.audit.insist(known, "a map flag is newer than 1.1")
    mapping = Mapping(queue, memory, flags, offset, size)

    def work(activity):
        twice = any(mapping.use.meets(each) and each.writes for each in memory.maps)
        queue.audit.require(not (twice and mapping.use.writes), "maps for writing overlap")
        memory.maps.append(mapping.use)
        memory.unpublished &= size < memory.size
        if not memory.copied:
            return []
        queue.machine.copied["hidden"] += size
        return [Write(mapping.outside, mapping.inside.copy())]

    event = queue.enqueue("map", [memory], work)
    if is_blocking:
        event.wait()
    return np.asarray(mapping), event
