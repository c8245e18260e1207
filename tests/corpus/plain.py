"""Runs a case under plain PyOpenCL, and describes it to the analysis, without a yokecl launch."""

import functools
import warnings

import numpy as np
import pyopencl as cl

import yokecl as yk
from yokecl.compiler.analysis.inference import compute_footprint
from yokecl.compiler.frontend.unit import parse
from yokecl.compiler.results import ArrayArgument, Launch

from .case import Scratch

_FORMULAS = """
#undef mix
#define mix(x, y, a) ((x) + ((y) - (x)) * (a))
#undef mad
#define mad(a, b, c) ((a) * (b) + (c))
#undef dot
#define dot(a, b) add_lanes((a) * (b))
__attribute__((overloadable)) float add_lanes(float2 v) { return v.x + v.y; }
__attribute__((overloadable)) float add_lanes(float3 v) { return v.x + v.y + v.z; }
__attribute__((overloadable)) float add_lanes(float4 v) { return v.x + v.y + v.z + v.w; }
#line 1
"""
"""The built-in functions that each driver rounds in its own way, as yokecl defines them."""
_CHANNEL_TYPES = {
    "uint8": cl.channel_type.UNSIGNED_INT8,
    "int32": cl.channel_type.SIGNED_INT32,
    "float32": cl.channel_type.FLOAT,
}


@functools.cache
def runtimes():
    """One device of each runtime installed, the quickest to compile first."""
    devices = {device.platform: device for device in yk.devices("all")}.values()
    return sorted(devices, key=lambda d: (d.compiles_per_local_size, d.discrete, d.simulated))


@functools.cache
def _context_of(device):
    # On Intel's runtime a queue does not keep its context alive.
    return cl.Context([device.cl])


@functools.cache
def queue_on(device):
    return cl.CommandQueue(_context_of(device))


def build(device, source, options=()):
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return cl.Program(queue_on(device).context, source).build(list(options), cache_dir=False)


def unit_of(case):
    return _parse(case.source, case.options)


_parse = functools.lru_cache(maxsize=8)(parse)


def launch_of(case, signature, address_bits=64):
    """The case as the analysis is asked about it."""
    blocks = {}

    def describe(position, parameter, argument):
        if isinstance(argument, Scratch):
            return argument.nbytes
        if parameter.kind != "value":
            shape = argument.shape[: parameter.image_dims or None]
            return ArrayArgument(
                blocks.setdefault(id(argument), position), 0, argument.nbytes, shape
            )
        if position not in signature.index_parameters:
            return None
        value = _value(parameter, argument)
        return value.item() if value.dtype.kind in "iuf" and not value.ndim else value.tobytes()

    pairs = enumerate(zip(signature.parameters, case.arguments, strict=True))
    arguments = tuple(describe(position, *pair) for position, pair in pairs)
    offset = case.offset or (0,) * len(case.size)
    return Launch(case.size, offset, case.local, arguments, address_bits)


def footprint_of(case):
    unit = unit_of(case)
    return compute_footprint(
        unit.get_kernel(case.name), launch_of(case, unit.signatures[case.name])
    )


class Memory:
    """A case's arguments on one device."""

    def __init__(self, device, parameters, arguments):
        self.queue = queue_on(device)
        self._arguments = arguments
        self._objects = {}
        self.values = list(map(self._convert, parameters, arguments))

    def _convert(self, parameter, argument):
        if isinstance(argument, Scratch):
            return cl.LocalMemory(argument.nbytes)
        if parameter.kind == "value":
            return _value(parameter, argument).tobytes()
        if id(argument) not in self._objects:
            self._objects[id(argument)] = self._upload(argument, parameter.image_dims)
        return self._objects[id(argument)]

    def _upload(self, array, dims):
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        if not dims:
            return cl.Buffer(self.queue.context, flags, hostbuf=array)
        order = cl.channel_order.RGBA if array.ndim > dims else cl.channel_order.R
        layout = cl.ImageFormat(order, _CHANNEL_TYPES[array.dtype.name])
        shape = array.shape[:dims][::-1]
        return cl.create_image(self.queue.context, flags, layout, shape, hostbuf=array)

    def download(self):
        """Fills the arrays that were given, and returns all the arguments."""
        for array in self._arguments:
            held = self._objects.get(id(array))
            if isinstance(held, cl.Image):
                origin = (0,) * len(held.shape)
                cl.enqueue_copy(self.queue, array, held, origin=origin, region=held.shape)
            elif held is not None:
                cl.enqueue_copy(self.queue, array, held)
        return self._arguments


def run_whole(device, case):
    """The arguments after one launch of the source as it is written."""
    parameters = unit_of(case).signatures[case.name].parameters
    memory = Memory(device, parameters, case.fresh_arguments())
    kernel = cl.Kernel(
        build(device, _FORMULAS + case.source.removeprefix("\ufeff"), case.options), case.name
    )
    enqueue(memory.queue, kernel, memory.values, case.size, case.local, case.offset)
    return memory.download()


def enqueue(queue, kernel, values, size, local, offset):
    # Calling a kernel would first generate and cache a Python function for it.
    for position, value in enumerate(values):
        kernel.set_arg(position, value)
    cl.enqueue_nd_range_kernel(queue, kernel, size, local, offset).wait()


def _value(parameter, argument):
    return np.asarray(argument, parameter.dtype.base)


def assert_same(case, got, *expected):
    """Every element of every array has the bits that one of the `expected` runs gives it."""
    for position, array in enumerate(got):
        if isinstance(array, np.ndarray):
            tidy = np.sort if position in case.unordered else np.asarray
            mine, *theirs = (_words(tidy(run[position])) for run in (got, *expected))
            wrong = np.flatnonzero(np.all(mine != theirs, axis=0))
            assert not wrong.size, f"{case.name}: argument {position} differs at {wrong[:5]}"


def _words(array):
    return array.reshape(-1).view("u1" if array.dtype.names else f"u{array.itemsize}")
