"""Fills the contiguous stand-ins of strided, byte-swapped and three-channel arrays, and back."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yokecl.runtime import timeline
from yokecl.runtime.binding import Call, Operand
from yokecl.runtime.report import Report, Share


class StandIns:
    """Those of one call."""

    def __init__(self, kernel: str, call: Call, written: Sequence[bool]) -> None:
        self._kernel = kernel
        self._each: dict[int, tuple[Operand, NDArray[Any], bool]] = {}
        for operand, output in zip(call.operands, written, strict=True):
            source = operand.source
            if source is not None and (output or operand.low not in self._each):
                self._each[operand.low] = operand, source, output and source.flags.writeable
        self._copied, self._seconds_after = 0, 0.0

    def fill(self) -> None:
        """Copy the user's arrays in."""
        for operand, source, _ in self._each.values():
            if operand.store is not None:
                self._copied += operand.store.fetch(operand.store.everything)
            array = operand.array
            if array.shape != source.shape:  # An image's fourth channel is opaque.
                array[..., 3] = 1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max
            self._copy(_inside(array, source), source)

    def copy_back(self) -> None:
        """Copy the written ones out."""
        for operand, source, output in self._each.values():
            if output:
                self._seconds_after += self._copy(source, _inside(operand.array, source))
                if operand.store is not None:
                    operand.store.wrote(None, operand.store.everything)

    def counted_in(self, report: Report) -> Report:
        """The report with these copies added, to the share of the member that did most."""
        if not self._copied:
            return report
        busiest = max(report.shares, key=lambda share: share.work_items)
        copies = Share(busiest.device, bytes_copied=self._copied)
        shares = tuple(each.plus(copies) if each is busiest else each for each in report.shares)
        return report._replace(shares=shares, seconds=report.seconds + self._seconds_after)

    def _copy(self, target: NDArray[Any], source: NDArray[Any]) -> float:
        began = time.perf_counter()
        if target.ndim > 2 and target.shape[-1] == 3:  # NumPy is slow over an innermost loop of 3.
            for channel in range(3):
                target[..., channel] = source[..., channel]
        else:
            target[...] = source
        self._copied += source.nbytes
        timeline.host_copy(self._kernel, "host", source.nbytes, began)
        return time.perf_counter() - began


def _inside(array: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    return array if array.shape == source.shape else array[..., :3]
