"""Chooses the order of a loop nest: the innermost dimension is the one that is vectorized.

    for y: for x: out[x * h + y] = in[y * w + x]   ->   for x: for y: ...

Work-items that are proved independent may run in any order.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from yokecl.compiler.results import AccessStride
from yokecl.compiler.transforms.vectorize import LANES

_MAX_DENSE_STEP = 4
_GATHER_COST, _SCATTER_COST = 1, 2


class LoopOrder(NamedTuple):
    """The dimensions from the innermost loop outward."""

    dims: tuple[int, ...]
    is_transposing: bool
    """Some access is strided along the innermost dimension but dense along the next."""


def choose_loop_order(
    strides: Sequence[AccessStride], size: Sequence[int], independent_dims: Collection[int]
) -> LoopOrder:
    """The cheapest order, x first on a tie."""

    def get_cost(dim: int) -> tuple[bool, int]:
        costs = (
            access.repeat_count * (_SCATTER_COST if access.is_write else _GATHER_COST)
            for access in strides
            if _is_strided(access, dim)
        )
        return size[dim] < LANES, sum(costs)

    inner = min(sorted(independent_dims), key=get_cost)
    strided = [access for access in strides if _is_strided(access, inner)]

    def count_dense(dim: int) -> int:
        return sum(bool(a.byte_steps[dim]) and not _is_strided(a, dim) for a in strided)

    outer = sorted((dim for dim in range(len(size)) if dim != inner), key=count_dense, reverse=True)
    return LoopOrder((inner, *outer), bool(outer) and count_dense(outer[0]) > 0)


def _is_strided(access: AccessStride, dim: int) -> bool:
    return abs(access.byte_steps[dim]) > _MAX_DENSE_STEP * access.size
