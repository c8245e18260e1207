"""Modelled buffers, images and maps."""

import math

import numpy as np
import pyopencl as cl

from tests.models.audit import Use
from tests.models.backend import aligned
from yokecl.driver import api, host

JUNK = 0xA5
_CODES = cl.status_code
_FLAGS_OF_1_1 = 0x3F


def bytes_of(memory):
    """Any contiguous buffer object as an array of bytes."""
    return np.frombuffer(memory, np.uint8)


class Memory:
    """`data` is what devices see. `home` is the host memory under it, if it was given any."""

    shape = format = parent = home = None
    origin = 0
    imported = released = unpublished = False
    starved = False
    """Its allocation has failed, which will show when it is first used."""

    def __init__(self, context, flags, size, home=None, imported=False):
        machine, device = context.machine, context.devices[0]
        self.context, self.audit, self.flags, self.size = context, machine.audit, flags, size
        self.released = True  # Until it has been made.
        context.call("allocate")
        fits = 0 < size <= min(each.max_mem_alloc_size for each in context.devices)
        self.audit.insist(fits, "an allocation is too large", _CODES.INVALID_BUFFER_SIZE)
        if device.embedded:
            self.audit.insist(not flags & ~_FLAGS_OF_1_1, "a memory flag is newer than 1.1")
        self.pinned = bool(flags & api.ALLOC_HOST_PTR) and not device.host_unified_memory
        self.maps = []
        with machine.lock:
            if home is None:
                self._reserve(device)
                self.data = aligned(size, JUNK)
            else:
                self.imported, self.home = imported, home
                self._check_alone()
                self.data = home
                if device.private_copy and not imported:
                    self.data = aligned(size, JUNK)
                    self.data[:] = home
                    machine.copied["hidden"] += size
            self.serial = self.family = self.audit.register(self)
        self.released = False

    @property
    def use(self):
        return Use(self.serial, self.family, self.origin, self.origin + self.size)

    @property
    def extent(self):
        """The host addresses under it."""
        return self.home.ctypes.data, self.home.ctypes.data + self.size

    @property
    def copied(self):
        return self.home is not None and self.home.ctypes.data != self.data.ctypes.data

    def release(self):
        if not self.released:
            self.__del__()
            self.released = True
            self.audit.forget(self.serial)

    def __del__(self):
        """Not a release: in a garbage cycle, another finaliser may yet hand it to a pool."""
        # After a failure, results are given up, not taken.
        if not self.released and self.unpublished:
            troubled = self.context.machine.troubled
            self.audit.require(troubled, "results are taken without a map or a read")

    def _reserve(self, device):
        if self.pinned:
            return
        held = self.size + sum(
            each.size
            for each in self.audit.live(Memory)
            if each.context is self.context
            and not (each.pinned or each.starved or each.parent or each.home is not None)
        )
        self.audit.require(held <= (self.audit.memory_limit or held), "memory_limit is exceeded")
        full = held > (device.free_memory or device.global_mem_size)
        if full and not device.lazy:
            raise api.failure("clCreateBuffer", _CODES.MEM_OBJECT_ALLOCATION_FAILURE)
        self.starved = full or self.context.machine.faults.strike("first use", device) is not None

    def _check_alone(self):
        start, stop = self.extent
        for other in wrapped(self.audit):
            low, high = other.extent
            self.audit.require(stop <= low or high <= start, "host-pointer objects overlap")


def wrapped(audit):
    """The live objects that were made on host memory."""
    return [each for each in audit.live(Memory) if each.home is not None and not each.parent]


class Buffer(Memory):
    def __init__(self, context, flags, size=0, hostbuf=None, imported=False):
        home = None if hostbuf is None else bytes_of(hostbuf)
        super().__init__(context, flags, size or home.size, home, imported)

    def get_sub_region(self, origin, size):
        return SubBuffer(self, origin, size)


class SubBuffer(Memory):
    def __init__(self, parent, origin, size):
        self.released = True
        context, audit = parent.context, parent.audit
        context.call("allocate")
        audit.insist(not parent.imported, "an early import cannot have sub-buffers")
        audit.insist(0 <= origin < origin + size <= parent.size, "a sub-buffer is out of bounds")
        audit.insist(
            any(origin % (each.mem_base_addr_align // 8) == 0 for each in context.devices),
            "a sub-buffer is misaligned",
            _CODES.MISALIGNED_SUB_BUFFER_OFFSET,
        )
        self.context, self.audit, self.flags, self.size = context, audit, parent.flags, size
        self.parent, self.origin, self.maps = parent, origin, parent.maps
        self.pinned, self.starved = parent.pinned, parent.starved
        self.data = parent.data[origin : origin + size]
        self.home = None if parent.home is None else parent.home[origin : origin + size]
        self.serial, self.family = audit.register(self), parent.family
        self.released = False


class Image(Memory):
    def __init__(self, context, flags, format, shape, pitches=None, hostbuf=None):
        self.released = True
        device, self.shape, self.format = context.devices[0], tuple(shape), format
        largest = (device.image2d_max_width, device.image2d_max_height)
        if len(shape) == 3:
            largest = (
                device.image3d_max_width,
                device.image3d_max_height,
                device.image3d_max_depth,
            )
        fits = all(0 < side <= most for side, most in zip(shape, largest, strict=True))
        context.machine.audit.insist(fits, "an image is too large", _CODES.INVALID_IMAGE_SIZE)
        assert pitches is None, "the model has no padded images"
        size = math.prod(shape) * format.itemsize
        home = None if hostbuf is None else bytes_of(hostbuf)[:size]
        super().__init__(context, flags, size, home)

    def region(self, origin, region):
        """Some pixels, with one row of bytes for each of their rows."""
        ends = zip(origin, region, self.shape, strict=True)
        self.audit.insist(all(a + n <= side for a, n, side in ends), "a copy is out of bounds")
        box = tuple(slice(a, a + n) for a, n in zip(origin, region, strict=True))[::-1]
        pixels = self.data.reshape(*self.shape[::-1], -1)[box]
        return pixels.reshape(*region[:0:-1], -1)


def import_memory(context, flags, address, size):
    """`clImportMemoryARM`, as it was before version 1.1.0: it maps the memory or fails."""
    machine, device = context.machine, context.devices[0]
    offered = "cl_arm_import_memory_host" in device.extensions.split()
    machine.audit.insist(offered, "an import is not offered", _CODES.INVALID_OPERATION)
    line = device.global_mem_cacheline_size
    machine.audit.insist(not (address % line or size % line), "an import is not on cache lines")
    pages = address // host.PAGE, (address + size - 1) // host.PAGE
    for other in wrapped(machine.audit):
        theirs = other.extent[0] // host.PAGE, (other.extent[1] - 1) // host.PAGE
        apart = pages[1] < theirs[0] or theirs[1] < pages[0]
        machine.audit.insist(apart or not other.imported, "two imports share a page")
    if machine.faults.strike("import", device):
        raise api.failure("clImportMemoryARM", _CODES.INVALID_OPERATION)
    return Buffer(context, flags, 0, host.view(address, size), imported=True)


class Mapping:
    """The `base` of a mapped array."""

    def __init__(self, queue, memory, flags, start, size):
        self._queue, self.memory = queue, memory
        self.inside = memory.data[start : start + size]
        self.outside = self.inside if memory.home is None else memory.home[start : start + size]
        self.use = memory.use
        self.use.writes = bool(flags & api.MAP_WRITE)
        self.__array_interface__ = self.outside.__array_interface__

    def release(self, queue=None, wait_for=None):
        return (queue or self._queue).unmap(self)

    def close(self):
        self.memory.maps[:] = [each for each in self.memory.maps if each is not self.use]

    __del__ = close
