"""NumPy's whole-array operations and its BLAS, into the existing output."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import Call
from benchmarks.workloads import Array, Job


def create_call(job: Job, runtime: None) -> Call | None:
    """The workloads that take at most two passes over the arrays."""
    output = job.output

    def count_values(values: Array) -> None:
        np.add(output, np.bincount(values, minlength=len(output)), output, casting="unsafe")

    operation = {
        "elementwise": lambda a: np.add(np.multiply(a, 2, output), 1, output),
        "enlarge": lambda a: np.copyto(output.reshape(len(a), 4, -1), a.repeat(4, 1)[:, None]),
        "transpose": lambda a: np.copyto(output, a.T),
        "rotate90": lambda a: np.copyto(output, np.rot90(a, -1)),
        "matmul": lambda a, b: np.matmul(a, b, output),
        # The default mode, "raise", writes through a temporary array.
        "gather": lambda indices, table: np.take(table, indices, out=output, mode="clip"),
        "histogram": count_values,
        "histogram_int": count_values,
    }.get(job.workload)
    return operation and functools.partial(operation, *job.inputs)


def create_copy_call(job: Job, runtime: None) -> Call:
    """`memcpy` of the input to the output, in one thread for each core."""
    thread_count = len(os.sched_getaffinity(0))
    pool = ThreadPoolExecutor(thread_count)
    sources, targets = (np.array_split(array.reshape(-1), thread_count) for array in job.arrays)
    return lambda: list(pool.map(np.copyto, targets, sources))
