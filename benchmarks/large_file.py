"""A 3x3 stencil from one mapped file to another, beside copying the file.

    python benchmarks/large_file.py [--gib 0.8 2.5 8] [--directory DIR]

Needs Linux, and free disk space of twice the largest size. Each run is a process of its own, starts
with the input out of the page cache, and ends when the output is on the disk.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import yokecl as yk

SOURCE = """
kernel void blur(global const float *src, global float *dst, long width, long height) {
    long x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (long dy = -1; dy <= 1; dy++)
        for (long dx = -1; dx <= 1; dx++)
            sum += src[clamp(y + dy, 0L, height - 1) * width + clamp(x + dx, 0L, width - 1)];
    dst[y * width + x] = sum * (1.0f / 9);
}"""
WIDTH = 32768
ROW_BYTES = 4 * WIDTH
TILE = np.random.default_rng(0).integers(0, 256, (61, WIDTH), np.uint8)
"""The file repeats these rows, so every row of the result is known without a second large run."""


def compute_expected_rows(first: int, count: int, height: int) -> np.ndarray:
    rows = TILE[np.clip(np.arange(first - 1, first + count + 1), 0, height - 1) % len(TILE)]
    padded = np.pad(rows.astype(np.float32), [(0, 0), (1, 1)], "edge")
    sums = sum(padded[y : y + count, x : x + WIDTH] for y in range(3) for x in range(3))
    return sums * np.float32(1 / 9)


def write_input(path: Path, height: int) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (height, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        tile = TILE.astype("<f4")
        for first in range(0, height, len(tile)):
            file.write(tile[: height - first])


def check_output(path: Path) -> None:
    result = np.load(path, mmap_mode="r")
    height, step = len(result), len(TILE)
    middle = compute_expected_rows(step, step, 3 * step)
    for first in range(0, height, step):
        rows = result[first : first + step]
        is_interior = first > 0 and first + step < height
        if not np.array_equal(
            rows, middle if is_interior else compute_expected_rows(first, len(rows), height)
        ):
            raise SystemExit(f"wrong result near row {first}")


def flush_and_evict(path: Path) -> None:
    """Write the file out and drop it from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_copy(source: Path, target: Path) -> float:
    start = time.perf_counter()
    shutil.copyfile(source, target)
    flush_and_evict(target)
    return time.perf_counter() - start


def time_stencil(source: Path, target: Path) -> tuple[float, int]:
    """Seconds, and the process's peak resident bytes."""
    kernel = yk.Program(SOURCE).blur
    start = time.perf_counter()
    src = np.load(source, mmap_mode="r")
    kernel(src.shape[::-1], src, yk.memmap(target, src.shape, src.dtype), *src.shape[::-1])
    flush_and_evict(target)
    seconds = time.perf_counter() - start
    # Unlike getrusage's, this peak does not start from the parent's.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, 1024 * int(peak[1])


def time_row_in_memory() -> float:
    kernel, src = yk.Program(SOURCE).blur, yk.zeros((4096, WIDTH), np.float32)
    dst, size = yk.zeros(src.shape, src.dtype), src.shape[::-1]
    return statistics.median(kernel(size, src, dst, *size).seconds for _ in range(7)) / len(src)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gib", type=float, nargs="+", default=[0.8, 2.5, 8])
    parser.add_argument("--directory", default=".")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    seconds_per_row = time_row_in_memory()
    print(", ".join(f"{device.name} ({device.platform})" for device in yk.devices()), end="\n\n")
    print(
        "| File | yokecl | Per GiB | Copy | Kernel in memory | Speed of the slower | Peak memory |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- |")
    with (
        TemporaryDirectory(dir=options.directory) as directory,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as executor,
    ):
        source, target = Path(directory, "in.npy"), Path(directory, "out.npy")
        for gib in options.gib:
            height = round(gib * 2**30 / ROW_BYTES)
            write_input(source, height)
            copies, stencils = [], []
            for _ in range(options.runs):
                for measure, results in ((time_copy, copies), (time_stencil, stencils)):
                    target.unlink(missing_ok=True)
                    flush_and_evict(source)
                    results.append(executor.submit(measure, source, target).result())
            check_output(target)
            times, peaks = zip(*stencils, strict=True)
            yokecl_seconds, copy_seconds, kernel_seconds = (
                statistics.median(times),
                statistics.median(copies),
                seconds_per_row * height,
            )
            print(
                f"| {gib:g} GiB | {yokecl_seconds:.2f} s | {yokecl_seconds / gib:.2f} s | "
                f"{copy_seconds:.2f} s | {kernel_seconds:.2f} s | "
                f"{max(copy_seconds, kernel_seconds) / yokecl_seconds:.0%} | "
                f"{max(peaks) >> 20} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
