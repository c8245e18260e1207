"""The real CPU runtime that compiles and runs the models' kernels."""

import functools
import re
import threading

import numpy as np
import pyopencl as cl
from pyopencl import _cl

import yokecl as yk

_GUARD = 4096
_GUARD_BYTE = 0x5A
_SEES_GROUPS = re.compile(r"get_local_|get_group_|get_num_groups|local\s|reqd_work|barrier")


def aligned(size, fill):
    """Bytes that start a page, and have a spare page at each side."""
    room = np.full(size + 3 * _GUARD, fill, np.uint8)
    start = _GUARD + -room.ctypes.data % _GUARD
    return room[start : start + size]


class Backend:
    """Runs a kernel on copies of its memory, so that a model decides when results are seen."""

    def __init__(self):
        self.device = yk.devices("cpu")[0].cl
        self.context = cl.Context([self.device])
        self._queue = cl.CommandQueue(self.context)
        self._programs, self._kernels = {}, {}
        self._lock = threading.Lock()

    def build(self, text, options):
        """The compiler's log if the text does not build, else None."""
        with self._lock:
            if (text, options) not in self._programs:
                program = _cl._Program(self.context, text)
                try:  # The launches are small, so compiling is most of the cost.
                    program._build(options + b" -cl-opt-disable", [self.device])
                except cl.Error:
                    return program.get_build_info(self.device, cl.program_build_info.LOG)
                self._programs[text, options] = program
        return None

    def kernel(self, text, options, name):
        with self._lock:
            if (text, options, name) not in self._kernels:
                self._kernels[text, options, name] = cl.Kernel(self._programs[text, options], name)
            return self._kernels[text, options, name]

    def run(self, kernel, text, arguments, contents, size, local, offset):
        """By memory object, its `contents` after the run; and whether the run wrote outside any."""
        # PoCL compiles again for each local size, so one serves every kernel that cannot tell.
        local = local if _SEES_GROUPS.search(text) else (1,) * len(size)
        copies = {memory: aligned(data.size, _GUARD_BYTE) for memory, data in contents.items()}
        with self._lock:
            real = {}
            for memory, copy in copies.items():
                copy[:] = contents[memory]
                real[memory] = self._memory(memory, copy)
            for position, argument in enumerate(arguments):
                if type(argument) is bytes:
                    kernel._set_arg_buf(position, argument)
                else:
                    kernel.set_arg(position, real.get(argument, argument))
            cl.enqueue_nd_range_kernel(self._queue, kernel, size, local, offset)
            for memory, copy in copies.items():
                if memory.shape:
                    origin = (0,) * len(memory.shape)
                    _cl._enqueue_read_image(self._queue, real[memory], origin, memory.shape, copy)
                else:
                    _cl._enqueue_read_buffer(self._queue, real[memory], copy)
            self._queue.finish()
        return copies, not all(map(_guards_intact, copies.values()))

    def _memory(self, memory, copy):
        flags = cl.mem_flags
        if memory.shape:
            how = flags.READ_WRITE | flags.COPY_HOST_PTR
            return cl.create_image(self.context, how, memory.format, memory.shape, None, copy)
        return cl.Buffer(self.context, flags.READ_WRITE | flags.USE_HOST_PTR, 0, copy)


def _guards_intact(copy):
    start = copy.ctypes.data - copy.base.ctypes.data
    sides = copy.base[:start], copy.base[start + copy.size :]
    return all((side == _GUARD_BYTE).all() for side in sides)


backend = functools.cache(Backend)
