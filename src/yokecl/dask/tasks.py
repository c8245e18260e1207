"""What runs on the workers."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import locket
import numpy as np

import yokecl as yk
from yokecl import cache
from yokecl.files.parts import make_piece
from yokecl.files.stored import Array, Shape

type Corner = tuple[int, ...]


@dataclass(frozen=True)
class Recipe:
    """What all the tasks of a launch have in common."""

    kernel: yk.Kernel
    size: int | Sequence[int]
    options: dict[str, Any]
    arguments: tuple[Any, ...]
    """With an absent `Piece` for each array."""
    arrays: list[int]
    """Their positions, the output's included."""
    out: int


class Share(NamedTuple):
    """One task's part of a launch."""

    part: range | None
    """None for the whole launch."""
    rows: dict[int, range]
    """Of each array, by position."""
    corners: dict[int, list[Corner]]
    """Where in those rows each of an input's blocks begins."""
    keep: range
    """The output's rows that the task returns."""
    sure: bool
    """The kernel writes all of the output's `rows`, and reads none."""


def run(recipe: Recipe, share: Share, *blocks: Array) -> Array:
    """`blocks` come in the order of `share.corners`."""
    arguments, given = list(recipe.arguments), iter(blocks)
    for position in recipe.arrays:
        absent, rows = array_of(arguments[position]), share.rows[position]
        shape, dtype = absent.shape, absent.rows.dtype
        held = (len(rows), *shape[1:])
        if position == recipe.out:
            array = result = (yk.empty if share.sure else yk.zeros)(held, dtype)
        else:
            array = _joined(held, dtype, {at: next(given) for at in share.corners[position]})
        arguments[position] = with_array(arguments[position], make_piece(array, shape, rows.start))
    with _turn_on(recipe.kernel.devices):
        recipe.kernel(recipe.size, *arguments, part=share.part, **recipe.options)
    first = share.keep.start - share.rows[recipe.out].start
    return result[first : first + len(share.keep)]


def array_of(argument: Any) -> Any:
    return array_of(argument.array) if isinstance(argument, yk.Rows | yk.Out) else argument


def with_array(argument: Any, array: Any) -> Any:
    """`array`, under the promises that `argument` makes of its own."""
    if isinstance(argument, yk.Rows | yk.Out):
        return replace(argument, array=with_array(argument.array, array))
    return array


def merge(operation: np.ufunc, dtype: np.dtype[Any], *partials: Array) -> Array:
    """Each partial result began as zeros, as the whole does, so none needs another start."""
    numbers = np.stack(partials).view(dtype)
    merged: Array = operation.reduce(numbers, dtype=dtype)
    return merged.view(partials[0].dtype)


def _joined(shape: Shape, dtype: np.dtype[Any], blocks: dict[Corner, Array]) -> Array:
    if len(blocks) == 1:
        (block,) = blocks.values()
        return np.asarray(block, dtype)
    array = yk.empty(shape, dtype)
    for corner, block in blocks.items():
        array[tuple(slice(at, at + n) for at, n in zip(corner, block.shape, strict=True))] = block
    return array


@contextmanager
def _turn_on(team: Sequence[yk.Device]) -> Iterator[None]:
    """Wait until no other thread or worker of this machine is launching on these devices.

    One launch fills a device. The locks are the system's, so a worker that dies gives them up.
    """
    folder = cache.folder() / "locks"
    with ExitStack() as locks:
        # Taking turns saves time and memory, but a read-only home is no reason to fail.
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # One order for everyone, so that no two workers each hold what the other waits for.
            for name in sorted({_lock_name(device) for device in team}):
                locks.enter_context(locket.lock_file(folder / name))
        yield


def _lock_name(device: yk.Device) -> str:
    # A home folder may be shared by a cluster's machines, and workers that are shown different
    # GPUs each see theirs under the same index.
    shown = [
        value for name, value in sorted(os.environ.items()) if name.endswith("_VISIBLE_DEVICES")
    ]
    which = "cpu" if device.kind == "cpu" else (device.name, device.index, shown)
    return cache.digest((platform.node(), which))
