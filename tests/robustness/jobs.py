"""Launches of every kind, each of which can check its result, or what a `DeviceError` claims."""

import numpy as np

import yokecl as yk
from tests import kernels

SOURCE = (
    kernels.SOURCE
    + """
kernel void accumulate(global const int *src, global int *sums) {
    sums[get_global_id(0)] += src[get_global_id(0)];
}
kernel void twice(global const int *src, global int *dst) {
    dst[get_global_id(0)] = 2 * src[get_global_id(0)];
}
kernel void invert(read_only image2d_t src, write_only image2d_t dst) {
    const sampler_t nearest = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(dst, at, (uint4)(255) - read_imageui(src, nearest, at));
}
"""
)

_WIDTH, _HEIGHT = 200, 150
_COUNT = _WIDTH * _HEIGHT


def _mask(runs, length):
    mask = np.zeros(length, bool)
    for run in runs:
        mask[run.start : run.stop] = True
    return mask


def _attempt(kernel, size, *args):
    """The report or error, and for each id along the axis whether it is done, and doubtful."""
    length = np.atleast_1d(size)[-1]
    try:
        report = kernel(size, *args)
    except yk.DeviceError as error:
        length = np.atleast_1d(size)[error.axis]
        done, doubtful = _mask(error.done, length), _mask(error.doubtful, length)
        assert not (done & doubtful).any(), "ids are both done and doubtful"
        return error, done, doubtful
    assert sum(share.work_items for share in report.shares) == np.prod(size), report
    return report, np.ones(length, bool), np.zeros(length, bool)


def _check_increments(values, before, step, outcome, done, doubtful):
    rise = values - before
    assert (rise == step)[done].all(), f"what is said to be done is not done once: {outcome}"
    assert not rise[~done & ~doubtful].any(), f"what is said not to be done has changed: {outcome}"
    return outcome


def in_place(program):
    values = kernels.integers(_COUNT)
    return _check_increments(values, values.copy(), 1, *_attempt(program.bump, _COUNT, values))


def strided(program):
    """In place, through a stand-in that has to be copied back."""
    values = kernels.integers(2 * _COUNT)[::2]
    return _check_increments(values, values.copy(), 1, *_attempt(program.bump, _COUNT, values))


def out_of_place(program):
    src, dst = kernels.integers((_HEIGHT, _WIDTH)), np.full((_HEIGHT, _WIDTH), -1, np.int32)
    outcome, done, _ = _attempt(program.smooth, (_WIDTH, _HEIGHT), src, dst, _WIDTH, _HEIGHT)
    assert (dst == kernels.smooth(src))[done].all(), outcome
    assert (src == kernels.integers(src.shape)).all()
    return outcome


def sparse(program):
    """An output of which half the elements must keep their values."""
    return _sparse(program, kernels.integers(_COUNT, 2), np.full(_COUNT, -1, np.int32))


def _sparse(program, mask, dst):
    before = dst.copy()
    outcome, done, doubtful = _attempt(program.sparse, dst.size, mask, dst)
    assert (dst == np.where(mask, np.arange(dst.size), before))[done].all(), outcome
    assert (dst == before)[(mask == 0) & ~doubtful].all(), outcome
    return outcome


def repeated(program):
    """Small launches on the same arrays, for long enough that they are replayed."""
    mask, values = yk.array(kernels.integers(1024, 2)), yk.zeros(1024, np.int32)
    for turn in range(60):
        if turn % 2:
            outcome = _sparse(program, mask, values)
        else:
            before = values.copy()
            outcome = _check_increments(values, before, 1, *_attempt(program.bump, 1024, values))
        if isinstance(outcome, Exception):
            break
    return outcome


def interleaved(program):
    src, dst = kernels.integers(_COUNT), np.full((2, _COUNT), -1, np.int32)
    outcome, done, _ = _attempt(program.planes, _COUNT, src, dst, _COUNT)
    assert (dst == [src, -src])[:, done].all(), outcome
    return outcome


def unsplit(program):
    where = np.random.default_rng(0).permutation(5000).astype(np.int32)
    dst = np.full(where.size, -1, np.int32)
    outcome, done, _ = _attempt(program.scatter, where.size, where, dst)
    assert (dst[where] == np.arange(where.size))[done].all(), outcome
    return outcome


def reduction(program):
    keys, bins = kernels.integers(_COUNT, 64), np.full(64, 5, np.int32)
    outcome, done, doubtful = _attempt(program.histogram, _COUNT, keys, bins)
    least, most = (5 + np.bincount(keys[ids], minlength=64) for ids in (done, done | doubtful))
    assert ((least <= bins) & (bins <= most)).all(), outcome
    return outcome


def image(program):
    src = kernels.integers((_HEIGHT, _WIDTH, 4), 256).astype(np.uint8)
    dst = np.zeros_like(src)
    outcome, done, _ = _attempt(program.invert, (_WIDTH, _HEIGHT), src, dst)
    assert (dst == 255 - src)[done].all(), outcome
    return outcome


def resident(program):
    """Steps between two resident arrays. After an error, `get` is right or refuses."""
    expected = [kernels.integers((_HEIGHT, _WIDTH)), np.zeros((_HEIGHT, _WIDTH), np.int32)]
    arrays = [yk.Resident(each) for each in expected]
    try:
        for _ in range(3):
            outcome = program.smooth((_WIDTH, _HEIGHT), *arrays, _WIDTH, _HEIGHT)
            arrays, expected = arrays[::-1], [kernels.smooth(expected[0]), expected[0]]
            outcome = program.bump(_COUNT, arrays[0])
            expected[0] += 1
    except yk.DeviceError as error:
        outcome = error
    for array, values in zip(arrays, expected, strict=True):
        try:
            assert (array.get() == values).all(), outcome
        except yk.DeviceError as error:
            outcome = error
    return outcome


def resident_input(program):
    """An ordinary array changed in place, from values that only the devices hold."""
    src, sums = kernels.integers(_COUNT), kernels.integers(_COUNT, seed=1)
    doubled = yk.Resident.empty(_COUNT, np.int32)
    try:
        program.twice(_COUNT, src + 1, doubled)
    except yk.DeviceError as error:
        return error
    before = sums.copy()
    attempt = _attempt(program.accumulate, _COUNT, doubled, sums)
    return _check_increments(sums, before, 2 * src + 2, *attempt)


def stream(program):
    """Every frame that is yielded is right, and none is missing without an error."""
    frames = [kernels.integers(_COUNT, seed=seed) for seed in range(5)]
    between, reports, results = yk.Resident.empty(_COUNT, np.int32), [], []

    def step(frame, out):
        reports.append(program.twice(_COUNT, frame, between))
        reports.append(program.twice(_COUNT, between, out))

    try:
        results.extend(yk.stream(step, iter(frames), out=(_COUNT, np.int32)))
        assert len(results) == len(frames)
        outcome = reports[-1]
    except yk.DeviceError as error:
        outcome = error
    assert all((result == 4 * frame).all() for result, frame in zip(results, frames, strict=False))
    return outcome


def camera(program):
    """A longer stream, whose frames come to be enqueued straight from the source's one buffer."""
    buffer, results = yk.empty(_COUNT, np.int32), []

    def frames():
        for number in range(14):
            buffer[:] = number
            yield buffer

    def step(frame, out):
        reports.append(program.twice(_COUNT, frame, out))

    try:
        reports = []
        results.extend(yk.stream(step, frames(), out=(_COUNT, np.int32), depth=2))
        assert len(results) == 14
        outcome = reports[-1]
    except yk.DeviceError as error:
        outcome = error
    assert all((result == 2 * number).all() for number, result in enumerate(results)), outcome
    return outcome


def repeated_resident(program):
    """Steps on a resident array, for long enough that they are replayed."""
    values, steps = yk.Resident(np.zeros(1024, np.int32)), 0
    try:
        while steps < 50:
            outcome = program.bump(1024, values)
            steps += 1
    except yk.DeviceError as error:
        outcome = error
    try:
        assert (values.get() == steps).all(), outcome
    except yk.DeviceError as error:
        outcome = error
    return outcome


SINGLE_LAUNCHES = (in_place, strided, out_of_place, sparse, interleaved, unsplit, reduction, image)
JOBS = (*SINGLE_LAUNCHES, resident, resident_input, stream, camera, repeated, repeated_resident)
SLIDING = tuple(
    job for job in JOBS if job not in (interleaved, unsplit, repeated, repeated_resident)
)
"""Those that can run on a device smaller than their arrays."""
