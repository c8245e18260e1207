"""Runs a generated kernel in slabs under plain PyOpenCL."""

import itertools
from dataclasses import replace

import numpy as np
import pyopencl as cl

from tests.corpus.plain import Memory, build, enqueue, launch_of, unit_of
from yokecl.compiler.pipeline import KernelCompiler, Target
from yokecl.compiler.results import ArithmeticTarget
from yokecl.compiler.transforms.loop_nest import LoopBounds
from yokecl.planning.tiles import around

MARGIN = 128
"""Bytes before each array in its buffer, which a shift must step over."""


def create_compiler(case, address_bits=64, is_cpu=True):
    """Returns the compiler of the case's kernel, and its launch."""
    unit = unit_of(case)
    launch = launch_of(case, unit.signatures[case.name], address_bits)
    target = Target(address_bits, arithmetic=ArithmeticTarget(is_cpu=is_cpu))
    return KernelCompiler(unit.get_kernel(case.name), target), launch


def generate_general(case, address_bits=64, is_cpu=True):
    compiler, launch = create_compiler(case, address_bits, is_cpu)
    return compiler.generate_general(launch)


def cut_in_thirds(case):
    """Boxes that cover the launch, cut along every dimension."""
    local = case.local or (1,) * len(case.size)
    offset = case.offset or (0,) * len(case.size)
    sides = []
    for first, size, group in zip(offset, case.size, local, strict=True):
        cut = first + size // group // 3 * group
        sides.append([part for part in (range(first, cut), range(cut, first + size)) if part])
    return list(itertools.product(*sides))


def run_slabs(device, case, jobs, address_bits=64, last_arguments=()):
    """The arguments after each (source, box) of `jobs` has run, one after the other."""
    parameters = unit_of(case).signatures[case.name].parameters
    arguments = case.fresh_arguments()
    padded = {
        id(array): np.concatenate([np.full(MARGIN, 0xA5, "u1"), array.reshape(-1).view("u1")])
        for parameter, array in zip(parameters, arguments, strict=True)
        if parameter.kind == "buffer"
    }
    memory = Memory(device, parameters, [padded.get(id(a), a) for a in arguments])
    kernels = {
        source: cl.Kernel(build(device, source.text, case.options), source.entry)
        for source in {source for source, _ in jobs}
    }
    integer = np.int64 if address_bits == 64 else np.int32
    for source, box in jobs:
        extras = [integer(_value(extra, case)) for extra in source.extras] + [*last_arguments]
        size, offset = tuple(map(len, box)), tuple(side.start for side in box)
        enqueue(memory.queue, kernels[source], memory.values + extras, size, case.local, offset)
    memory.download()
    for array in arguments:
        if id(array) in padded:
            assert (padded[id(array)][:MARGIN] == 0xA5).all()
            array.reshape(-1).view("u1")[:] = padded[id(array)][MARGIN:]
    return arguments


def run_with_variant(device, case, variant, **flags):
    """The arguments after the variant has run its interior, and the general kernel the rest."""
    whole, lanes = launch_of(case, unit_of(case).signatures[case.name]).box, variant.lanes
    if variant.schedule:
        tile_shape = (96, 13, 2)[: len(whole)]
        bounds = LoopBounds(whole, variant.interior, tile_shape, **flags).pack()
        tiles = tuple(range(-(-len(ids) // n)) for ids, n in zip(whole, tile_shape, strict=True))
        case = replace(case, local=(1,) * len(whole))
        return run_slabs(device, case, [(variant.source, tiles)], last_arguments=[bounds])
    core, borders = around(whole, variant.interior, lanes)
    general = generate_general(case, is_cpu=lanes == 1)  # Only GPUs get coarsened kernels.
    jobs = [(general, box) for box in borders]
    if core:
        jobs.append(
            (variant.source, (range(core[0][0] // lanes, core[0].stop // lanes), *core[1:]))
        )
    return run_slabs(device, replace(case, local=None) if lanes > 1 else case, jobs)


def _value(extra, case):
    if extra.kind == "size":
        return case.size[extra.dim]
    if extra.kind == "offset":
        return case.offset[extra.dim] if case.offset else 0
    if extra.kind == "extent":
        dims = unit_of(case).signatures[case.name].parameters[extra.position].image_dims
        return case.arguments[extra.position].shape[dims - 1 - extra.dim]
    return MARGIN if extra.kind == "shift" else 0
