"""Finds a call's replay from its arguments, without binding them."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yokecl.driver import api
from yokecl.runtime.binding import Call
from yokecl.runtime.execution import Executor, Short
from yokecl.runtime.mappings import find_mapping
from yokecl.runtime.markers import Sampler
from yokecl.runtime.replay import Replay, Unsuited
from yokecl.runtime.resident import Resident
from yokecl.runtime.types import Mismatch

_REMEMBERED = 256
type _Packers = Sequence[tuple[Callable[[Any], bytes] | None, bool]]

type Found = tuple[Replay, list[Any]]
"""A replay, and the values to run it with."""

_first_byte: Any
_at, _first_byte, _ndarray = ctypes.addressof, ctypes.c_char.from_buffer, np.ndarray


class Replays:
    """One kernel's replays, by what they assume: sizes, types, addresses and steering values."""

    def __init__(self, packers: _Packers) -> None:
        self._packers = packers
        self._known: dict[tuple[Any, ...], Replay | None] = {}

    def find(self, sizes: tuple[Any, ...], args: Sequence[Any]) -> Found | None:
        """A call's replay, if it has one."""
        if not self._known:
            return None
        try:
            key, values = self._key(sizes, args)
            replay = self._known.get(key)
        except (TypeError, ValueError, Mismatch):
            return None
        return None if replay is None or replay.stale else (replay, values)

    def learn(
        self, sizes: tuple[Any, ...], args: Sequence[Any], call: Call, executor: Executor
    ) -> None:
        """Note a call that has run. The second time, it gets a replay if it can have one."""
        short = executor.latest
        if short and executor.tuner.repeated:
            with contextlib.suppress(TypeError, ValueError, Unsuited, api.Error):
                key, _ = self._key(sizes, args)
                self._remember(
                    key, Replay(call, executor, short, True) if key in self._known else None
                )

    def make(
        self,
        sizes: tuple[Any, ...],
        args: Sequence[Any],
        call: Call,
        executor: Executor,
        short: Short,
    ) -> Found | None:
        """A replay for a call that is about to run, if it can have one."""
        with contextlib.suppress(TypeError, ValueError, Unsuited, api.Error):
            key, values = self._key(sizes, args)
            self._remember(key, replay := Replay(call, executor, short, False))
            return replay, values
        return None

    def _remember(self, key: tuple[Any, ...], replay: Replay | None) -> None:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[key] = replay

    def _key(
        self, sizes: tuple[Any, ...], args: Sequence[Any]
    ) -> tuple[tuple[Any, ...], list[Any]]:
        """Raises for anything but values, samplers, resident arrays and plain, contiguous ones."""
        values: list[Any] = []
        for argument, (pack, steering) in zip(args, self._packers, strict=True):
            if pack is not None:
                values.append(pack(argument))
                if steering:
                    sizes += (values[-1],)
            elif type(argument) is _ndarray:
                values.append(argument)
                try:
                    address = _at(_first_byte(argument))
                except TypeError:
                    if not argument.flags.c_contiguous:
                        raise
                    address = -argument.ctypes.data  # The sign tells a read-only array apart.
                sizes += (address, argument.shape, argument.dtype)
                if argument.base is not None and (mapped := find_mapping(argument)):
                    # Another file may be mapped at this address later.
                    sizes += (mapped.get_ordering_range(), mapped.file.shared)
            elif type(argument) is Resident:
                values.append(store := argument.store)
                array = store.array
                kind = store.keeps, array.flags.writeable
                sizes += (kind, store.address, array.shape, array.dtype)
                if not store.keeps and (mapped := find_mapping(array)):
                    sizes += (mapped.get_ordering_range(), mapped.file.shared)
            elif argument is None:
                values.append(None)
                sizes += (None,)
            elif type(argument) is Sampler:  # The replay's own arguments hold it.
                values.append(None)
                sizes += (argument,)
            else:
                raise TypeError
        return sizes, values
