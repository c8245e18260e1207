"""A random kernel with arrays that fit what it did, or just fail to."""

import random
from dataclasses import dataclass

import numpy as np

from yokecl.compiler.frontend.unit import TranslationUnit, parse
from yokecl.compiler.results import ArrayArgument, Launch

from .kernels import BUFFERS, SIZES, Kernel, generate
from .oracle import TABLE, Accesses

LARGEST = 1 << 20


@dataclass
class Trial:
    kernel: Kernel
    unit: TranslationUnit
    launch: Launch
    touched: Accesses
    """Byte by byte, and only inside the arrays."""
    strays: bool
    """Some access was outside its array."""

    @property
    def places(self):
        return self.launch.arguments[: len(BUFFERS)]

    def addresses(self, buffer, start):
        """Numbers that are equal for the same byte, through whichever argument."""
        return (
            np.array([4 * LARGEST * place.block + place.start for place in self.places])[buffer]
            + start
        )

    def describe(self):
        return f"{self.kernel.source}\n{self.launch}\n"


def arrange(seed, accesses):
    kernel, dice = generate(seed), random.Random(f"arrays {seed}")
    unit = parse(kernel.source)
    signature = unit.signatures[kernel.name]
    places = [_place(kernel, accesses, index, dice) for index in range(len(BUFFERS))]
    if dice.random() < 0.2:
        first, second = dice.sample(range(3), 2)
        beyond = -(-places[first].nbytes // kernel.alignment)
        start = kernel.alignment * dice.choice([0, 0, 0, 1, 3, beyond // 2, beyond - 1, beyond])
        places[second] = places[second]._replace(block=first, start=start)
    elif dice.random() < 0.1 and kernel.types["src"] == kernel.types["bins"]:
        places[BUFFERS.index("bins")] = places[BUFFERS.index("bins")]._replace(block=0)
    numbers = [
        number if position in signature.index_parameters else None
        for position, number in enumerate(kernel.numbers.values(), len(BUFFERS))
    ]
    local = kernel.local if signature.sees_groups or dice.random() < 0.2 else None
    bits = 32 if dice.random() < 0.1 else 64
    launch = Launch(kernel.size, kernel.offset, local, (*places, *numbers), bits)

    touched = accesses.by_byte()
    lengths = np.array([place.nbytes for place in places])
    inside = (touched.start >= 0) & (touched.start < lengths[touched.buffer])
    return Trial(kernel, unit, launch, touched.where(inside), not inside.all())


def _place(kernel, accesses, index, dice):
    size = SIZES[kernel.types[BUFFERS[index]]]
    mine = accesses.where((accesses.buffer == index) & (accesses.start < LARGEST))
    needed = -(-int((mine.start + mine.size).max(initial=0)) // size)
    slack = -1 if dice.random() < 0.02 else dice.choice([0, 0, 1, 50])
    count = len(TABLE) if BUFFERS[index] == "table" else max(1, needed + slack)
    return ArrayArgument(index, 0, count * size, (count,))
