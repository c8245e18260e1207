"""Arrays that stay with the devices between launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from yokecl.driver import api, host
from yokecl.errors import ArgumentError, DeviceError
from yokecl.runtime import allocators, arrays, ordering
from yokecl.runtime.store import Store


def blank_store(shape: allocators.Shape, dtype: DTypeLike) -> Store:
    """A store that holds no values yet."""
    sizes, kind, nbytes = allocators.checked(shape, dtype)
    allocation = host.Allocation(host.pageable(nbytes), nbytes, None)
    return Store(allocation.array(sizes, kind.newbyteorder("=")), filled=False)


class Resident:
    """An array that stays with the devices between launches, so that only what changes hands moves.

    `get`, `set` and `view` wait for the submitted launches that use it.
    """

    store: Store

    def __init__(self, array: ArrayLike) -> None:
        """Start with a copy of `array`."""
        values = arrays.convert_unmasked("array", array)
        self.store = blank_store(values.shape, values.dtype)
        self.set(values)

    @classmethod
    def empty(cls, shape: allocators.Shape, dtype: DTypeLike = float) -> "Resident":
        """One whose values are not set, so that nothing is uploaded."""
        return cls.over(blank_store(shape, dtype))

    @classmethod
    def over(cls, store: Store) -> "Resident":
        """One on an existing store."""
        resident = cls.__new__(cls)
        resident.store = store
        return resident

    @property
    def shape(self) -> tuple[int, ...]:
        """As for an `ndarray`."""
        return self.store.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """As for an `ndarray`."""
        return self.store.array.dtype

    @property
    def size(self) -> int:
        """As for an `ndarray`."""
        return self.store.array.size

    @property
    def ndim(self) -> int:
        """As for an `ndarray`."""
        return self.store.array.ndim

    @property
    def nbytes(self) -> int:
        """As for an `ndarray`."""
        return self.store.array.nbytes

    def get(self) -> NDArray[Any]:
        """The current values, in a new array."""
        result = np.empty(self.shape, self.dtype)
        with self._turn(reads=True, writes=False) as store:
            store.read(result)
        return result

    def set(self, values: ArrayLike) -> None:
        """Replace the values. They broadcast, and convert within their kind, as in NumPy."""
        if not self.store.array.flags.writeable:
            raise ArgumentError("a stream's frame is read-only")
        source: Any = (
            values if isinstance(values, int | float) else arrays.convert_unmasked("values", values)
        )
        try:  # A dry run, because opening the view gives up the old values.
            np.broadcast_to(source, self.shape)
            first = source if np.ndim(source) == 0 else source.flat[:1]
            np.copyto(np.empty(np.shape(first), self.dtype), first)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"cannot set {self!r} to these values: {error}") from None
        # The lock hides this view from a launch on another thread, which would refuse to run.
        with self._turn(reads=False, writes=True) as store, store.lock:
            np.copyto(store.view(keep_contents=False), source)
            store.spoiled_by = None
            store.viewed()

    def view(self) -> NDArray[Any]:
        """The values themselves, to read or change; with no copy where memory is shared.

        A launch on this array is refused until the view, and every view of it, has been dropped.
        """
        with self._turn(reads=True, writes=True) as store:
            view = store.view()
        view.flags.writeable = store.array.flags.writeable
        return view

    @contextmanager
    def _turn(self, *, reads: bool, writes: bool) -> Iterator[Store]:
        api.check_process()
        store = self.store
        ticket = ordering.Ticket([(each, each + self.nbytes, writes) for each in store.addresses])
        try:
            ordering.wait_turn(ticket, depends=False)  # A failure that matters spoils the store.
            if reads:
                check_sound(store)
            yield store
            ordering.leave(ticket)
        except api.Error as error:
            raise DeviceError(f"a device failed to hand over a resident array: {error}") from None
        finally:
            ordering.leave(ticket)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Resident's values are reached without a copy only by view()")
        return np.asarray(self.get(), dtype)

    def __len__(self) -> int:
        return len(self.store.array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (self.get(),)

    def __repr__(self) -> str:
        return f"Resident(shape={self.shape}, dtype={self.dtype})"


def check_sound(store: Store) -> None:
    """Refuse to use values that a failed launch left half written."""
    if store.spoiled_by is not None:
        raise DeviceError(
            f"a launch that wrote this resident array failed ({store.spoiled_by}); set() it again"
        )
