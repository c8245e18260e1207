"""`yokecl run --scheduler`."""

import operator
import time
from collections.abc import Callable
from typing import Any

from dask.delayed import delayed
from distributed import Client, KilledWorker, as_completed
from distributed.comm.addressing import get_address_host_port

import yokecl as yk
import yokecl.dask
from yokecl.cli.job import Job, order_arguments
from yokecl.cli.request import UsageError
from yokecl.files.formats import get_format_name
from yokecl.files.parts import count_part_rows, count_row_bytes
from yokecl.files.stored import StoredArray


def run_on_cluster(
    address: str,
    job: Job,
    outputs: dict[str, StoredArray],
    report_progress: Callable[[float], None],
) -> tuple[dict[str, Any], str]:
    """The workers read and write Zarr arrays themselves. Other inputs are sent to them whole."""
    if len(outputs) > 1 or outputs.keys() & job.inputs.keys():
        raise UsageError("on a cluster, a kernel writes one array, which is not an input as well")
    ((name, target),) = outputs.items()
    inputs = {
        name: array if get_format_name(job.request.inputs[name]) == "zarr" else array[:]
        for name, array in job.inputs.items()
    }
    arguments = order_arguments(job.kernel, job.request.values | inputs | {name: yokecl.dask.OUT})
    result = yokecl.dask.launch(
        job.kernel,
        job.size,
        *arguments.values(),
        out=(target.shape, target.dtype),
        local_size=job.plan.local_size,
        # Whole chunks of the output, so that no two tasks write the same file.
        chunks=count_part_rows(target, count_row_bytes(target)),
    )
    shared, stores, row = delayed(target), [], 0
    for rows, block in zip(result.chunks[0], result.to_delayed().ravel(), strict=True):
        stores.append(delayed(operator.setitem)(shared, slice(row, row + rows), block))
        row += rows

    start = time.perf_counter()
    with _connect(address) as client:
        try:
            finished = as_completed(client.compute(stores), loop=client.loop)
            for done, future in enumerate(finished, 1):
                future.result()
                report_progress(done / len(stores))
        except KilledWorker as error:
            raise yk.DeviceError(f"workers kept dying: {error}") from error
        workers = len(client.nthreads())
    seconds = time.perf_counter() - start
    return (
        {"scheduler": address, "workers": workers, "chunks": len(stores), "seconds": seconds},
        f"{job.kernel.name}: {len(stores)} chunks on {workers} workers in {seconds:.3f} s",
    )


def _connect(address: str) -> Client:
    try:
        # A client that fails on its address then holds up the interpreter's exit for a minute.
        get_address_host_port(address)
    except ValueError as error:
        raise UsageError(f"--scheduler takes tcp://HOST:PORT, not {address!r}") from error
    return Client(address, set_as_default=False)
