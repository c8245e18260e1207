"""Wrappers that say something about a kernel's argument."""

import operator
import typing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yokecl.compiler.results import Sampling
from yokecl.errors import ArgumentError


def whole_number(what: str, value: Any, least: int) -> int:
    """`value` as an `int`, checked."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {value!r}") from None
    if number < least:
        raise ArgumentError(f"{what} must be at least {least}, not {number}")
    return number


def whole_numbers(what: str, value: Any, least: int) -> tuple[int, ...]:
    """A number or a sequence of numbers as a tuple, checked."""
    values = value if np.iterable(value) and not isinstance(value, str) else (value,)
    return tuple(whole_number(what, each, least) for each in values)


@dataclass(frozen=True)
class Local:
    """A `local` pointer argument: `nbytes` of memory for each work-group."""

    nbytes: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "nbytes", whole_number("the size of a Local", self.nbytes, 1))


@dataclass(frozen=True, eq=False)
class Out:
    """A promise that the array's old contents are not needed.

    They are not uploaded, so elements that the kernel leaves unwritten may end up with any value.
    """

    array: Any


@dataclass(frozen=True, eq=False)
class Rows:
    """A promise that row `r` of the launch touches only rows `r - halo` to `r + halo` of the array.

    The launch's rows are its last dimension, and the array's are its first axis.
    """

    array: Any
    halo: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "halo", whole_number("halo", self.halo, 0))


@dataclass(frozen=True, eq=False)
class Piece:
    """Stands for an array of `shape`, of which only `rows`, from row `start` on, are in memory."""

    rows: NDArray[Any]
    shape: tuple[int, ...]
    start: int = 0

    def __post_init__(self) -> None:
        shape = whole_numbers("a Piece's shape", self.shape, 0)
        start = whole_number("a Piece's start", self.start, 0)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "start", start)
        held = np.shape(self.rows)
        if not (held and shape) or held[1:] != shape[1:] or start + held[0] > shape[0]:
            raise ArgumentError(f"rows of shape {held} from row {start} on are no part of {shape}")

    @staticmethod
    def absent(shape: tuple[int, ...], dtype: DTypeLike) -> "Piece":
        """An array of which nothing is in memory: enough for `explain`."""
        return Piece(np.empty((0, *shape[1:]), dtype), shape)


@dataclass(frozen=True)
class Sampler:
    """A `sampler_t` argument."""

    normalized: bool = False
    addressing: str = "clamp_to_edge"
    """Or "none", "clamp", and with normalized coordinates "repeat" and "mirrored_repeat"."""
    filter: str = "nearest"
    """Or "linear"."""

    def __post_init__(self) -> None:
        for name in ("addressing", "filter"):
            allowed = typing.get_args(typing.get_type_hints(Sampling)[name])
            if getattr(self, name) not in allowed:
                raise ArgumentError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}")
        if self.addressing.endswith("repeat") and not self.normalized:
            raise ArgumentError(f"addressing {self.addressing!r} needs normalized=True")
