"""Every OpenCL entry point that launches use, under one name each.

PyOpenCL's thin bindings are used in place of its conveniences: `enqueue_copy` costs more than a
small copy does, and `Program.build` warns, locks a cache folder and adds options of its own.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import os
import sqlite3
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import pyopencl as cl
from pyopencl import _cl

from yokecl.errors import DeviceError

Error = cl.Error
type Memory = Any
"""A buffer or an image."""
type Event = Any

get_platforms: Any = cl.get_platforms
Context: Any = cl.Context
CommandQueue: Any = cl.CommandQueue
Program: Any = _cl._Program
Buffer: Any = cl.Buffer
create_image: Any = cl.create_image
image_formats: Any = cl.get_supported_image_formats
Sampler: Any = cl.Sampler
LocalMemory: Any = cl.LocalMemory
launch: Any = cl.enqueue_nd_range_kernel
map_buffer: Any = cl.enqueue_map_buffer
read_buffer: Any = _cl._enqueue_read_buffer
write_buffer: Any = _cl._enqueue_write_buffer
read_rect: Any = _cl._enqueue_read_buffer_rect
write_rect: Any = _cl._enqueue_write_buffer_rect
read_image: Any = _cl._enqueue_read_image
write_image: Any = _cl._enqueue_write_image

READ_WRITE = int(cl.mem_flags.READ_WRITE)
READ_ONLY = int(cl.mem_flags.READ_ONLY)
USE_HOST_PTR = int(cl.mem_flags.USE_HOST_PTR)
ALLOC_HOST_PTR = int(cl.mem_flags.ALLOC_HOST_PTR)
MAP_READ = int(cl.map_flags.READ)
MAP_WRITE = int(cl.map_flags.WRITE)

A_COMMAND = "a command"
"""The `routine` of an error that ended a command abnormally, and may have broken its context."""

_PCI_BUS_INFO = 0x410F
_EXHAUSTED = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)

forked = False
"""This process was forked from one whose drivers had started."""


def Kernel(program: Any, name: str) -> Any:
    """`cl.Kernel`, which keeps a database of invokers on disk, even if that is broken."""
    try:
        return cl.Kernel(program, name)
    except (OSError, sqlite3.Error):
        cl._PYOPENCL_NO_CACHE = True
        return cl.Kernel(program, name)


def out_of_memory(error: cl.Error) -> bool:
    """Whether asking for less may succeed."""
    return error.code in _EXHAUSTED


def wait(events: Sequence[Event]) -> None:
    """Complete commands of one in-order queue, or raise the status of the first that failed."""
    try:
        # The last wait flushes the queue. The others are over by then, and show any failure.
        for event in reversed(events):
            event.wait()
    except cl.Error as error:  # It says only that some command failed.
        status = next((code for each in events if (code := each.command_execution_status) < 0), 0)
        raise (failure(A_COMMAND, status) if status else error) from None


def over(event: Event) -> bool:
    """Whether a flushed command has ended, well or badly. Its results still need a wait."""
    try:
        return bool(event.command_execution_status <= 0)
    except cl.Error:
        return True


def drain(queue: Any, events: Iterable[Event]) -> None:
    """After a failure or an interrupt: see to it that no command touches memory later."""
    for wait in (queue.finish, *(event.wait for event in events)):
        with contextlib.suppress(cl.Error):
            wait()


def failure(routine: str, code: int) -> cl.Error:
    """The exception that PyOpenCL would raise for a status code."""
    return cl.RuntimeError(_cl._ErrorRecord(msg="", code=code, routine=routine))


def watch_for_forks() -> None:
    """Called when the drivers start: their threads and locks do not survive a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_disown)


def _disown() -> None:
    global forked
    forked = True
    atexit.register(_keep_for_ever)


def _keep_for_ever() -> None:
    """NVIDIA's driver crashes a forked child that frees the objects which it inherited."""
    for holder in gc.get_objects():
        if str(type(holder).__module__).startswith("yokecl."):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def check_process() -> None:
    """Refuse to call a driver that would hang."""
    if forked:
        raise DeviceError(
            "OpenCL does not work in a process forked after its first use; start processes with"
            ' multiprocessing.get_context("spawn")'
        )


@functools.cache
def _loader() -> ctypes.CDLL:
    """The OpenCL loader that PyOpenCL is linked to.

    Its wheels for Linux and macOS bundle one, which `dlsym` finds among the extension module's
    dependencies. `GetProcAddress` searches no dependencies, but on Windows the extension imports
    the system's OpenCL.dll, and loading that name again returns the module that is already loaded.
    """
    return ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else _cl.__file__)


def launch_unlocked(
    queue: Any,
    kernel: Any,
    size: tuple[int, ...],
    local: tuple[int, ...] | None,
    offset: tuple[int, ...],
) -> Event:
    """`launch` without the interpreter lock, for drivers that run the kernel inside the call."""
    sizes = ctypes.c_size_t * len(size)
    event = ctypes.c_void_p()
    code = _loader().clEnqueueNDRangeKernel(
        ctypes.c_void_p(queue.int_ptr),
        ctypes.c_void_p(kernel.int_ptr),
        len(size),
        sizes(*offset),
        sizes(*size),
        sizes(*local) if local else None,
        0,
        None,
        ctypes.byref(event),
    )
    if code:
        raise failure("clEnqueueNDRangeKernel", code)
    return cl.Event.from_int_ptr(event.value or 0, retain=False)


def bus_address(device: Any) -> tuple[int, ...]:
    """Domain, bus, slot and function of a device that has `cl_khr_pci_bus_info`."""
    fields = (ctypes.c_uint32 * 4)()
    size = ctypes.c_size_t(ctypes.sizeof(fields))
    _loader().clGetDeviceInfo(ctypes.c_void_p(device.int_ptr), _PCI_BUS_INFO, size, fields, None)
    return tuple(fields)


def import_memory(context: Any, flags: int, address: int, size: int) -> Memory:
    """`clImportMemoryARM` on host memory: maps the pages into the device, or fails."""
    pointer = ctypes.c_void_p
    find = ctypes.CFUNCTYPE(pointer, pointer, ctypes.c_char_p)(
        ("clGetExtensionFunctionAddressForPlatform", _loader())
    )
    entry = find(context.devices[0].platform.int_ptr, b"clImportMemoryARM")
    if not entry:
        raise failure("clImportMemoryARM", cl.status_code.INVALID_OPERATION)
    code = ctypes.c_int32()
    handle = ctypes.CFUNCTYPE(
        pointer, pointer, ctypes.c_uint64, pointer, pointer, ctypes.c_size_t, pointer
    )(entry)(context.int_ptr, flags, None, address, size, ctypes.byref(code))
    if code.value:
        raise failure("clImportMemoryARM", code.value)
    return cl.Buffer.from_int_ptr(handle, retain=False)
