"""A launch on arrays that are not in memory, run in parts that fit."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

import yokecl as yk
from yokecl.files import parts
from yokecl.files.stored import Shape, StoredArray, release_pages
from yokecl.files.windows import RowWindow


def launch_in_parts(
    kernel: yk.Kernel,
    global_size: Shape,
    local_size: Shape | None,
    values: Mapping[str, Any],
    inputs: Mapping[str, StoredArray],
    outputs: Mapping[str, StoredArray],
    report_progress: Callable[[float], None],
) -> yk.Report:
    """Run `kernel`, calling `report_progress` with the completed fraction.

    The mappings are by parameter name. An output starts as a copy of the input of the same name,
    or as zeros. NumPy arrays, mapped or not, are passed whole; other arrays through a window.
    """
    arguments: dict[str, Any] = {}
    windows: dict[str, RowWindow] = {}
    for parameter in kernel.parameters:
        name = parameter.name
        source, target = inputs.get(name), outputs.get(name)
        array = source if target is None else target
        if array is None:
            arguments[name] = values[name]
        elif isinstance(array, np.ndarray):
            if source is not None and target is not None:
                RowWindow(source, target).flush_rows()
            arguments[name] = array
        else:
            # An image's shape is part of its meaning; a buffer's is not.
            window = windows[name] = RowWindow(source, target, parameter.kind == "buffer")
            arguments[name] = yk.Piece.absent(window.shape, window.dtype)
    plan = kernel.explain(global_size, *arguments.values(), local_size=local_size)

    def launch_part(part: range) -> yk.Report:
        is_whole, reach = part == plan.ids, plan.reach(part)
        pieces = {
            name: window.cover_rows(
                range(window.shape[0]) if is_whole else parts.get_accessed_rows(reach[name])
            )
            for name, window in windows.items()
        }

        def report_part_progress(done: int, total: int) -> None:
            report_progress((part.start + len(part) * done / total) / len(plan.ids))

        with yk.progress(report_part_progress):
            report = kernel(
                global_size,
                *(arguments | pieces).values(),
                local_size=plan.local_size,
                part=None if is_whole else part,
            )
        # The runtime releases mapped pages only in launches that are larger than a part.
        for argument in arguments.values():
            if isinstance(argument, np.memmap):
                release_pages(argument)
        return report

    report = reduce(operator.add, map(launch_part, _split_launch(plan, windows)))
    for window in windows.values():
        window.flush_rows()
    return report


def _split_launch(plan: yk.Explanation, windows: Mapping[str, RowWindow]) -> list[range]:
    def count_bytes(part: range) -> int:
        reach = plan.reach(part)
        return sum(
            len(parts.get_accessed_rows(reach[name])) * window.row_bytes
            for name, window in windows.items()
        )

    # Rows that a single granule needs, such as a lookup table, are in memory for any part size.
    divisible_bytes = count_bytes(plan.ids) - count_bytes(plan.ids[: plan.granule])
    return parts.split_equally(plan, math.ceil(divisible_bytes / parts.PART_BYTES))
