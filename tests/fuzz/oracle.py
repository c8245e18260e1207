"""The accesses that kernels really make, logged while a real runtime runs them.

The pointers passed are far-apart addresses that are never followed: each access is noted and then
sent to a scratch page. So a kernel can run before its arrays have sizes, and out of their bounds.
"""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from tests.corpus.plain import build, enqueue, queue_on

from .kernels import BUFFERS, READ, generate

CAPACITY = 1 << 17
TABLE = np.random.default_rng(0).integers(0, 256, 256).astype("u1")
"""What the buffer `table` holds: the only data that can reach an address or a condition."""
_BASES = [0x1357_9BDF_0246_8000 * (2 * n + 1) % 2**64 for n in range(len(BUFFERS))]
_HEADER = 1024
_NOTE = f"""
typedef global ulong *Log;
global void *note(Log log, ulong address, uint size, uint kind) {{
    uint slot = atomic_inc((global uint *)log);
    if (slot < {CAPACITY}) {{
        ulong item = get_global_id(0) | get_global_id(1) << 16 | get_global_id(2) << 32;
        vstore2((ulong2)(address, item << 16 | size << 8 | kind), slot, log + {_HEADER // 8});
    }}
    ulong in_table = address - {_BASES[BUFFERS.index("table")]}UL;
    return (global char *)log + (kind == {READ} && in_table < 256 ? 256 + in_table : 512);
}}
"""


class Accesses(NamedTuple):
    """One entry of each array per access."""

    buffer: np.ndarray
    start: np.ndarray
    size: np.ndarray
    kind: np.ndarray
    ids: np.ndarray
    """Three global ids each."""

    def where(self, chosen):
        return Accesses(*(column[chosen] for column in self))

    def by_byte(self):
        """The same, as accesses of one byte each."""
        each = self.where(np.repeat(np.arange(len(self.size)), self.size))
        within = np.arange(len(each.size)) - np.repeat(np.cumsum(self.size) - self.size, self.size)
        return each._replace(start=each.start + within, size=np.ones_like(each.size))


def observe(device, seeds):
    """For each seed, the kernel's accesses, or None if they were too many to log."""
    kernels = [generate(seed, logged=True) for seed in seeds]
    source = _NOTE + "".join(kernel.source for kernel in kernels) + _dispatcher(kernels)
    # An optimiser may assume that signed numbers never overflow. Without it they wrap.
    run = cl.Kernel(build(device, source, ("-cl-opt-disable", "-w")), "run")
    queue = queue_on(device)
    log = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, _HEADER + 16 * CAPACITY)
    header = np.zeros(_HEADER, "u1")
    header[256:512] = TABLE
    for index, kernel in enumerate(kernels):
        cl.enqueue_copy(queue, log, header)
        enqueue(queue, run, [log, np.int32(index)], kernel.size, kernel.local, kernel.offset)
        yield _read(queue, log)


def _dispatcher(kernels):
    """One kernel for the whole batch, since some runtimes compile each kernel separately."""
    cases = []
    for index, kernel in enumerate(kernels):
        bases = zip(BUFFERS, _BASES, strict=True)
        pointers = [f"(global {kernel.types[name]} *){base}UL" for name, base in bases]
        arguments = ", ".join([*pointers, *map(str, kernel.numbers.values())])
        cases.append(f"case {index}: {kernel.name}({arguments}, log); break;\n")
    return f"kernel void run(Log log, int which) {{ switch (which) {{\n{''.join(cases)}}} }}"


def _read(queue, log):
    count = np.zeros(1, "u4")
    cl.enqueue_copy(queue, count, log)
    if count[0] > CAPACITY:
        return None
    entries = np.zeros((count[0], 2), "u8")
    if count[0]:
        cl.enqueue_copy(queue, entries, log, src_offset=_HEADER)
    offsets = (entries[:, :1] - np.array(_BASES, "u8")).view("i8")
    buffer = np.abs(offsets.astype(float)).argmin(axis=1)
    packed = entries[:, 1].astype("i8")
    ids = packed[:, None] >> np.array([16, 32, 48]) & 0xFFFF
    start = offsets[np.arange(len(buffer)), buffer]
    return Accesses(buffer, start, packed >> 8 & 0xFF, packed & 0xFF, ids)
