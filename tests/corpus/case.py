"""A kernel with a launch, and the inputs that the kernels share."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

W, H = 70, 45
"""No row of this picture ends on a cache line."""
N = 3001
PADDED = (80, 48)
TILE = (16, 8)

_random = np.random.default_rng(0)


class Scratch(NamedTuple):
    """A `local` pointer argument."""

    nbytes: int


@dataclass
class Case:
    """One launch of one kernel."""

    source: str
    size: tuple
    arguments: list
    local: tuple | None = None
    offset: tuple | None = None
    options: tuple = ()
    unordered: tuple = ()
    """Positions of the outputs that are the same in every run only once sorted."""
    name: str = ""
    """The last kernel's, unless another is given."""

    def __post_init__(self):
        last = self.source[self.source.rfind("kernel") :]
        self.name = self.name or re.findall(r"void\s+(\w+)\s*\(", last)[0]

    def unfused(self):
        """The same, with no multiplication fused into an addition.

        Intel's runtime fuses in some parts of a work-group and not in others, so that even the
        source as it is written gives other last bits with another local size.
        """
        return replace(self, source="#pragma OPENCL FP_CONTRACT OFF\n" + self.source)

    def fresh_arguments(self):
        """Copies of the arrays. One array passed twice is still one array."""
        copies = {id(a): a.copy() for a in self.arguments if isinstance(a, np.ndarray)}
        return [copies.get(id(a), a) for a in self.arguments]


# Outputs are filled at random too, so that an element left alone must keep its value.
def create_statement_case(prelude, body, item_count, input_length):
    """A kernel around `body`, which computes `r` from the id `i`, the array `a` and `n`."""
    source = f"""{prelude}
    kernel void run(global const int *a, global int *out, int n) {{
        int i = get_global_id(0), r = 0;
        {body}
        out[i] = r;
    }}"""
    return Case(source, (item_count,), [ints(input_length), ints(item_count), 5]).unfused()


def floats(*shape, low=0.0, high=1.0, dtype="f4"):
    return _random.uniform(low, high, shape).astype(dtype)


def ints(*shape, high=1000, low=0, dtype="i4"):
    return _random.integers(low, high, shape).astype(dtype)


def octets(*shape):
    return ints(*shape, high=256, dtype="u1")


def permutation(n):
    return _random.permutation(n).astype("i4")


def records(n, fields):
    array = np.zeros(n, np.dtype(fields, align=True))
    for name in array.dtype.names:
        array[name] = _random.uniform(1, 9, array[name].shape)
    return array
