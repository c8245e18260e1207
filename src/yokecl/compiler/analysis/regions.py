"""Arithmetic on runs of bytes."""

from collections.abc import Iterable, Iterator

from yokecl.compiler.results import Box, Region, Run


def make_strided_run(start: int, size: int, stride: int, count: int) -> Run:
    """A run, contiguous if its stretches touch."""
    if count == 1 or size >= stride:
        return Run(start, stride * (count - 1) + size)
    return Run(start, size, stride, count)


def clip(run: Run, low: int, high: int) -> list[Run]:
    """The part of a run from `low` up to `high`."""
    start, size, stride, count = run
    if count == 1:
        low, high = max(low, start), min(high, start + size)
        return [Run(low, high - low)] if low < high else []
    if low <= start and run.stop <= high:
        return [run]
    # Stretches `first` to `last` lie wholly inside. One more on either side may lie partly so.
    first = max(0, -((start - low) // stride))
    last = min(count - 1, (high - size - start) // stride)
    runs = (
        [make_strided_run(start + first * stride, size, stride, last - first + 1)]
        if first <= last
        else []
    )
    for index in {first - 1, max(last + 1, first)}:
        if 0 <= index < count:
            runs += clip(Run(start + index * stride, size), low, high)
    return runs


def normalize(runs: Iterable[Run]) -> Region:
    """The runs in order, with contiguous ones merged and those inside another left out."""
    plain: list[Run] = []
    others: list[Run] = []
    for run in sorted(runs):
        if run.count > 1:
            others.append(run)
        elif plain and run.start <= plain[-1].stop:
            plain[-1] = Run(plain[-1].start, max(plain[-1].stop, run.stop) - plain[-1].start)
        else:
            plain.append(run)
    if not others:
        return tuple(plain)
    others = [run for run in dict.fromkeys(others) if not any(contains(p, run) for p in plain)]
    return tuple(sorted(plain + others))


def contains(outer: Run, inner: Run) -> bool:
    """Whether every byte of `inner` is plainly one of `outer`."""
    if inner.start < outer.start or inner.stop > outer.stop:
        return False
    return outer.count == 1 or (
        inner.stride % outer.stride == 0
        and (inner.start - outer.start) % outer.stride + inner.size <= outer.size
    )


def covers(outer: Region, inner: Region) -> bool:
    """Whether each run of `inner` is inside one of `outer`."""
    return all(any(contains(big, small) for big in outer) for small in inner)


def _iterate_intervals(run: Run, low: int, high: int) -> Iterator[tuple[int, int]]:
    for part in clip(run, low, high):
        for index in range(part.count):
            start = part.start + index * part.stride
            yield start, start + part.size


def _intersect_runs(a: Run, b: Run) -> list[Run]:
    if a.count > 1 and a.stride == b.stride:
        runs = []
        base = b.start + (a.start - b.start) // a.stride * a.stride
        for start in (base, base + a.stride):
            low, high = max(a.start, start), min(a.start + a.size, start + b.size)
            if low < high:
                runs += clip(Run(low, high - low, a.stride, a.count), b.start, b.stop)
        return runs
    coarse, fine = (a, b) if a.count == 1 or 0 < b.stride < a.stride else (b, a)
    return [
        r
        for low, high in _iterate_intervals(coarse, fine.start, fine.stop)
        for r in clip(fine, low, high)
    ]


def intersect(a: Region, b: Region) -> Region:
    """Exactly the bytes that are in both."""
    return normalize(run for p in a for q in b for run in _intersect_runs(p, q))


def convert_pixel_box(box: Box, shape: tuple[int, ...], pixel_bytes: int) -> Region:
    """The bytes of a box of pixels in an image of `shape`."""
    if not all(box):
        return ()
    columns, rows, planes = (*box, range(1))[:3]
    pitch = shape[-1] * pixel_bytes
    plane = shape[-2] * pitch
    start = planes.start * plane + rows.start * pitch + columns.start * pixel_bytes
    size = len(columns) * pixel_bytes
    if len(rows) == shape[-2]:
        return (make_strided_run(start, size, pitch, len(rows) * len(planes)),)
    if size == pitch:
        return (make_strided_run(start, len(rows) * pitch, plane, len(planes)),)
    return tuple(
        make_strided_run(start + i * plane, size, pitch, len(rows)) for i in range(len(planes))
    )
