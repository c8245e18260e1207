"""Runs a step for each frame of a source, with several frames in flight."""

import collections
import functools
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yokecl import workers
from yokecl.driver import host
from yokecl.driver.pool import Pool
from yokecl.driver.queue import THREADS
from yokecl.errors import ArgumentError
from yokecl.runtime import allocators, arrays, ordering
from yokecl.runtime.flight import Flight
from yokecl.runtime.kernel import DIVERT, Diversion
from yokecl.runtime.markers import whole_number
from yokecl.runtime.resident import Resident, check_sound
from yokecl.runtime.steps import Frame, Steps
from yokecl.runtime.store import Store

_WORTH_A_COPY = 2 << 20
"""A larger frame reaches a discrete GPU sooner if threads first copy it to pinned memory."""
_END = object()


def stream(
    step: Callable[[Resident, Resident], object],
    frames: Iterable[Any],
    out: tuple[allocators.Shape, DTypeLike],
    *,
    depth: int = 4,
) -> Iterator[NDArray[Any]]:
    """Call `step(frame, out)` for each frame, and yield the results in order.

    `step` runs on the calling thread and launches kernels, which go on in the background where
    that is faster. It gets both arrays as `Resident`s, so that it never sees data in flight. Up to
    `depth` frames are in flight. The source may reuse one buffer, and a yielded array is never
    overwritten.
    """
    try:
        shape, dtype = out
    except (TypeError, ValueError):
        raise ArgumentError(f"out must be (shape, dtype), not {out!r:.60}") from None
    stream = _Stream(step, allocators.checked(shape, dtype), whole_number("depth", depth, 1))
    return stream.run(frames)


class _Stream:
    def __init__(self, step: Callable[..., object], out: tuple[Any, Any, int], depth: int) -> None:
        self._step, self._out, self._depth = step, out, depth
        self._flying: collections.deque[Frame] = collections.deque()
        self._steps = Steps(self._flying)
        self._pages = Pool(host.pageable, retain=512 << 20, limit=sys.maxsize, largest=sys.maxsize)
        self._way = _Way()

    def run(self, frames: Iterable[Any]) -> Iterator[NDArray[Any]]:
        # Any other sequence, such as a video reader, may fill one buffer for each index.
        reused = type(frames) not in (list, tuple) and not isinstance(frames, np.ndarray)
        source = iter(frames)
        try:
            while True:
                try:
                    began = time.perf_counter()
                    array = next(source, _END)
                    if array is _END:
                        break
                    self._steps.note_source(time.perf_counter() - began)
                    array = arrays.convert_unmasked("a frame", array)
                    copied = self._way.copies(array, reused)
                    frame = self._launch(array, copied)
                except Exception:
                    yield from self._results(0)  # The frames before the error are good.
                    raise
                del array
                yield from self._results(self._depth - 1)
                if reused and not copied:
                    frame.let_source_go()
                del frame
            yield from self._results(0)
        finally:
            workers.clean_up(self._close)

    def _close(self) -> None:
        for frame in self._flying:
            frame.wait()
        self._flying.clear()
        self._pages.trim()

    def _results(self, keep: int) -> Iterator[NDArray[Any]]:
        """Finished frames, and unfinished ones too while more than `keep` are in flight."""
        flying = self._flying
        while len(flying) > keep or (flying and all(each.done() for each in flying[0].launches)):
            self._steps.finish(flying[0])
            result = _result(flying.popleft())
            began = time.perf_counter()
            yield result
            self._steps.note_consumer(time.perf_counter() - began)

    def _launch(self, array: NDArray[Any], copy: bool) -> Frame:
        out = Store(self._new(*self._out), filled=True, keeps=False)
        frame = Frame(self._take_in(array, copy), out)
        self._flying.append(frame)
        source, frame.result = Resident.over(frame.source), Resident.over(out)
        token = DIVERT.set(Diversion(functools.partial(self._steps.call, frame), frame.started))
        try:
            self._step(source, frame.result)
        except BaseException:
            frame.wait()
            self._flying.pop()
            raise
        finally:
            DIVERT.reset(token)
        kept = weakref.ref(source)
        del source
        if (survivor := kept()) and frame.source.address == host.address_of(array):
            # The step keeps its frame for later, when the source may have reused the buffer.
            survivor.store = self._take_in(array, copy=True)
        self._way.follow(frame)
        return frame

    def _take_in(self, array: NDArray[Any], copy: bool) -> Store:
        if array.flags.c_contiguous and arrays.is_native(array.dtype) and not copy:
            own = array.view()
        else:
            own = self._new(array.shape, array.dtype.newbyteorder("="), array.nbytes)
            parts = host.parts(own, array, THREADS)
            copies = [functools.partial(np.copyto, *each) for each in parts]
            workers.together(copies, lend_a_hand=True)
        store = Store(own, filled=True, keeps=False)
        own.flags.writeable = False
        return store

    def _new(self, shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int) -> NDArray[Any]:
        return allocators.allocate(nbytes, self._pages).array(shape, dtype)


class _Way:
    """How the last frame was read, and so how the next is likely to be."""

    _overlapped = _discrete = _flew = _alone = False

    def follow(self, frame: Frame) -> None:
        device, self._alone = frame.device, frame.team == 1
        # Where the one device works in host memory, a copy would cost more than the wait does.
        self._overlapped = device is not None and (device.transfer == "staged" or not self._alone)
        self._discrete = device is not None and device.discrete
        self._flew = all(type(each) is Flight for each in frame.readers)

    def copies(self, array: NDArray[Any], reused: bool) -> bool:
        """Whether a frame is copied first. If not, a source that may reuse it has to wait."""
        if self._discrete:
            if host.pinned_for(array) is None and array.nbytes > _WORTH_A_COPY:
                return True
            # Only the upload is waited for. But another member could take over only from a copy.
            if self._flew and self._alone:
                return False
        return reused and self._overlapped


def _result(frame: Frame) -> NDArray[Any]:
    """A frame's output; a copy if the step has kept it, or has given it to a later launch."""
    assert frame.result is not None
    out, kept, frame.result = frame.out, weakref.ref(frame.result), None
    if kept() is not None or ordering.must_wait(
        [(out.address, out.address + out.array.nbytes, True)]
    ):
        return Resident.over(out).get()
    check_sound(out)
    return out.array
