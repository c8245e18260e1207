"""Checks a job's output against NumPy in double precision, at a sample of its elements."""

import numpy as np

from benchmarks.workloads import Array, Job

_SAMPLE_COUNT = 30_000
_REDUCTION_SAMPLE_COUNT = 300
"""For the workloads in which one element is a sum over a whole input row."""
_END_COUNT = 64
"""This many elements at each end of the output are always in the sample."""
_MAX_MANDELBROT_MISMATCH = 0.005
"""The iteration is chaotic on the boundary of the set, so rounding changes some counts."""


def poison_output(job: Job) -> None:
    """Overwrite the result of earlier calls, so that a call which writes nothing is detected."""
    job.output.fill(0 if job.accumulates else 77)


def check_output(job: Job) -> None:
    """Raise a ValueError unless `job.output` is the result of one call after `poison_output`."""
    size = job.output.size
    count = _REDUCTION_SAMPLE_COUNT if job.workload in ("matmul", "nbody") else _SAMPLE_COUNT
    ends = np.arange(-_END_COUNT, _END_COUNT) % size
    indices = np.concatenate([ends, np.random.default_rng(1).integers(0, size, count)])
    expected = _compute_expected(job, np.unravel_index(indices, job.output.shape))
    tolerance = 1e-4 * np.abs(expected).max() if job.output.dtype.kind == "f" else 0
    if job.workload == "grey":
        tolerance = 1  # OpenCV's weights have more bits.
    actual = job.output.reshape(-1)[indices].astype(np.float64)
    is_wrong = ~(np.abs(actual - expected) <= tolerance)
    if is_wrong.mean() > (_MAX_MANDELBROT_MISMATCH if job.workload == "mandelbrot" else 0):
        first = is_wrong.argmax()
        raise ValueError(
            f"wrong result: element {indices[first]} is {actual[first]}, expected {expected[first]}"
        )


def _gather_windows(image: Array, y: Array, x: Array, radius: int, *, clamps: bool) -> Array:
    """One row for each offset in the window. Without `clamps`, pixels outside the image are 0."""
    rows = []
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            v, u = np.clip(y + dy, 0, image.shape[0] - 1), np.clip(x + dx, 0, image.shape[1] - 1)
            rows.append(image[v, u] * (clamps | ((v == y + dy) & (u == x + dx))))
    return np.array(rows, np.float64)


def _count_mandelbrot_iterations(y: Array, x: Array, width: int, height: int) -> Array:
    c = 3 * x / width - 2 + 1j * (2.5 * y / height - 1.25)
    z, counts = np.zeros_like(c), np.zeros(len(c))
    for _ in range(100):
        is_bounded = np.abs(z) <= 2
        z = np.where(is_bounded, z * z + c, z)
        counts += is_bounded
    return counts


def _compute_expected(job: Job, index: tuple[Array, ...]) -> Array:
    if job.workload == "mandelbrot":
        return _count_mandelbrot_iterations(*index, *job.scalars)
    source = job.inputs[0]
    match job.workload:
        case "copy":
            return source.reshape(job.output.shape)[index]
        case "elementwise":
            return source[index].astype(np.float64) * 2 + 1
        case "blur3" | "image_blur3":
            return _gather_windows(source, *index, 1, clamps=True).mean(0)
        case "blur9":
            return _gather_windows(source, *index, 4, clamps=False).mean(0)
        case "median3":
            return np.median(_gather_windows(source, *index, 1, clamps=True), axis=0)
        case "transpose":
            return source.T[index]
        case "rotate90":
            return np.rot90(source, -1)[index]
        case "grey":
            return (source[index] @ np.array([77, 150, 29]) + 128) >> 8
        case "enlarge":
            return source[index[0] // 4, index[1] // 4]
        case "matmul":
            return (source[index[0]] * job.inputs[1].T[index[1]]).sum(1, dtype=np.float64)
        case "histogram" | "histogram_int":
            return np.bincount(source, minlength=job.output.size)[index]
        case "gather":
            return job.inputs[1][source[index]]
        case "nbody":
            body, axis = index
            offsets = [source[:, k].astype(np.float64) - source[body, k, None] for k in range(3)]
            forces = source[:, 3] * (sum(offset**2 for offset in offsets) + 0.01) ** -1.5
            return np.choose(axis, [*((offset * forces).sum(1) for offset in offsets), 0])
    raise ValueError(f"no reference for the workload {job.workload!r}")
