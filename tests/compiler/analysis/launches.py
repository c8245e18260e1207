"""Short ways to analyse one launch of a small kernel."""

from yokecl.compiler.analysis import inference
from yokecl.compiler.frontend.unit import parse
from yokecl.compiler.results import ArrayArgument, Launch, Run

W, H = 1000, 600
PIXELS = W * H
HEAD = """kernel void k(global const int *src, global int *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
"""


def array(block, *shape, item=4, start=0, **promises):
    nbytes = item
    for length in shape:
        nbytes *= length
    return ArrayArgument(block, start, nbytes, shape, **promises)


def launch_of(unit, size, arguments, local=None, offset=None, bits=64):
    """Only steering values are passed on, as by the runtime."""
    signature = unit.signatures["k"]
    given = tuple(
        value if parameter.kind != "value" or i in signature.index_parameters else None
        for i, (parameter, value) in enumerate(zip(signature.parameters, arguments, strict=True))
    )
    return Launch(size, offset or (0,) * len(size), local, given, bits)


def analyse(source, size, *arguments, options=(), macros=None, **launch):
    unit = parse(source, options, macros or {})
    return inference.compute_footprint(
        unit.get_kernel("k"), launch_of(unit, size, arguments, **launch)
    )


def picture(body, size=(W, H), src=None, dst=None, before="", **launch):
    """A kernel from `src` to `dst`, both W x H unless given. `body` starts on line 3."""
    arrays = src or array(0, H, W), dst or array(1, H, W)
    return analyse(f"{before}{HEAD}{body}\n}}", size, *arrays, W, H, **launch)


def line(body, n=1000, length=None, **keywords):
    """The same on `n` work-items and arrays of `length` elements."""
    arrays = {"src": array(0, length or n), "dst": array(1, length or n)}
    return picture(body, (n,), **arrays | keywords)


def ints(start, stop):
    return (Run(4 * start, 4 * (stop - start)),)


def rows(start, stop):
    return ints(start * W, stop * W)


def slab(start, stop, width=W):
    return range(width), range(start, stop)


def byte_set(region):
    return {
        run.start + run.stride * index + offset
        for run in region
        for index in range(run.count)
        for offset in range(run.size)
    }
