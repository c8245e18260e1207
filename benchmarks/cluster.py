"""yokecl.dask beside map_overlap with hand-written PyOpenCL, and the cost of building a graph.

    python benchmarks/cluster.py stencil [--side 16384] [--workers 2]
    python benchmarks/cluster.py graph

The stencil runs on a cluster of separate processes on this machine, from chunks in the workers'
memory to chunks in the workers' memory. Both sides run the same source on the same device.
"""

import argparse
import sys
import threading
import time
import types
import warnings
from collections.abc import Callable

import dask.array as da
import numpy as np
import pyopencl as cl
from distributed import Client, LocalCluster, wait

import yokecl as yk
from yokecl.dask import OUT, launch

SOURCE = """
kernel void blur(global const float *src, global float *dst, INDEX width, INDEX height) {
    INDEX x = get_global_id(0), y = get_global_id(1), zero = 0;
    float sum = 0.0f;
    for (INDEX dy = -1; dy <= 1; dy++)
        for (INDEX dx = -1; dx <= 1; dx++)
            sum += src[clamp(y + dy, zero, height - 1) * width + clamp(x + dx, zero, width - 1)];
    dst[y * width + x] = sum * (1.0f / 9);
}"""


def blur_with_yokecl(kernel: yk.Kernel, src: da.Array) -> da.Array:
    size = src.shape[::-1]
    return launch(kernel, size, src, OUT, *size, out=(src.shape, src.dtype))


def get_worker_state(device_index: int) -> types.ModuleType:
    """A context and a program for each process. A script's own globals do not outlive a task."""
    state = sys.modules.setdefault("pyopencl_blur_state", types.ModuleType("pyopencl_blur_state"))
    with vars(state).setdefault("lock", threading.Lock()), warnings.catch_warnings():
        if not hasattr(state, "kernel"):
            warnings.simplefilter("ignore", cl.CompilerWarning)
            state.context = cl.Context([yk.devices(str(device_index))[0].cl])
            state.queue = cl.CommandQueue(state.context)
            state.kernel = cl.Program(state.context, SOURCE).build("-DINDEX=int").blur
    return state


def blur_block(block: np.ndarray, device_index: int) -> np.ndarray:
    """Zero-copy, into an aligned result."""
    state, flags = get_worker_state(device_index), cl.mem_flags
    padded = np.empty(block.nbytes + 4096, np.uint8)
    result = (
        padded[-padded.ctypes.data % 4096 :][: block.nbytes].view(block.dtype).reshape(block.shape)
    )
    block = np.ascontiguousarray(block)
    src = cl.Buffer(state.context, flags.READ_ONLY | flags.USE_HOST_PTR, hostbuf=block)
    dst = cl.Buffer(state.context, flags.WRITE_ONLY | flags.USE_HOST_PTR, hostbuf=result)
    size = block.shape[::-1]
    state.kernel(state.queue, size, None, src, dst, *map(np.int32, size))
    mapped, _ = cl.enqueue_map_buffer(state.queue, dst, cl.map_flags.READ, 0, block.size, "f4")
    mapped.base.release().wait()
    return result


def measure_stencil(side: int, workers: int, runs: int) -> None:
    device = yk.devices()[0]
    kernel = yk.Program(SOURCE, options=["-DINDEX=int"], devices=[device]).blur
    print(f"{device.name} ({device.platform}), {workers} workers, {side} x {side} float32\n")
    print("| Input chunks | Run | map_overlap and PyOpenCL | yokecl.dask | Ratio |")
    print("| --- | --- | --- | --- | --- |")

    def run_pyopencl(src: da.Array) -> da.Array:
        # The kernel clamps, so the array's edges need no padding, which is the cheaper form.
        return src.map_overlap(
            blur_block, depth=1, boundary="none", device_index=device.index, meta=src._meta
        )

    def run_yokecl(src: da.Array) -> da.Array:
        return blur_with_yokecl(kernel, src)

    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        # Each worker imports the libraries and starts its driver before anything is timed.
        for contender in (run_pyopencl, run_yokecl):
            contender(da.ones((64 * workers, 64), dtype="f4", chunks=(8, 64))).compute()
        for chunks in [(side // 16, side), (side // 4, side // 4)]:
            noise = da.random.default_rng(0).integers(0, 256, (side, side), "u1", chunks=chunks)
            src = noise.astype(np.float32).persist()
            wait(src)
            times = np.array(
                [[time_blur(run_pyopencl, src), time_blur(run_yokecl, src)] for _ in range(runs)]
            )
            if not da.equal(run_pyopencl(src), run_yokecl(src)).all().compute():
                raise SystemExit("the results differ")
            for run, (a, b) in {"first": times[0], "median": np.median(times, axis=0)}.items():
                cells = f"{run} | {a:.2f} s | {b:.2f} s | {a / b:.1f}x"
                print(f"| {chunks[0]} x {chunks[1]} | {cells} |", flush=True)


def time_blur(contender: Callable[[da.Array], da.Array], src: da.Array) -> float:
    time.sleep(0.5)  # The workers free the last result asynchronously.
    start = time.perf_counter()
    result = contender(src).persist()
    wait(result)
    return time.perf_counter() - start


def measure_graph() -> None:
    kernel = yk.Program(SOURCE, options=["-DINDEX=long"]).blur
    width, rows = 32768, 2048
    blur_with_yokecl(kernel, da.zeros((4 * rows, width), dtype="f4", chunks=(rows, width)))
    print("| Array | Chunks | Tasks added | CPU time | Per chunk |")
    print("| --- | --- | --- | --- | --- |")
    for terabytes in (0.01, 0.1, 1, 10):
        src = da.zeros(
            (round(terabytes * 1e12 / 4 / width), width), dtype="f4", chunks=(rows, width)
        )
        start = time.process_time()
        result = blur_with_yokecl(kernel, src)
        seconds, count = time.process_time() - start, src.npartitions
        print(
            f"| {terabytes:g} TB | {count:,} | {len(result.dask.layers[result.name]):,} | "
            f"{seconds:.2f} s | {seconds / count * 1e3:.2f} ms |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurement", choices=["stencil", "graph"])
    parser.add_argument("--side", type=int, default=16384)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    if options.measurement == "graph":
        measure_graph()
    else:
        measure_stencil(options.side, options.workers, options.runs)
