"""Probes a device's floating-point results and its speed. Answers are cached on disk."""

import time
from typing import Any

import numpy as np

from yokecl import cache
from yokecl.driver.device import Device
from yokecl.driver.probe import get_fingerprint, open_kernels

_SAMPLE_COUNT = 1 << 13
_RESULTS_SOURCE = """
#pragma OPENCL FP_CONTRACT OFF
kernel void compute(global float4 *rows) {
    float4 x = rows[get_global_id(0)];
    float product = x.x * x.y;
    rows[get_global_id(0)] = (float4)(product + x.z, fma(x.x, x.y, x.z), x.x / x.y, sqrt(x.w));
}
"""
_RESULT_COLUMNS = {"arithmetic": slice(0, 2), "division": slice(2, 3), "square root": slice(3, 4)}
_RATE_SOURCE = """
kernel void iterate(global float *values) {
    float x = values[0] + get_global_id(0);
    for (int i = 0; i < 64; i++) x = sin(x) + 1.0f;
    if (x < -1.0f) values[1] = x;
}
"""
_MIN_TIMED_SECONDS = 0.005
_MAX_TIMED_ITEMS = 1 << 26


def query_result_digests(device: Device) -> dict[str, str]:
    """By operation, a digest of its results. Devices with equal digests gave the same bits."""
    options = device.exact_math_options
    key = ("float results", get_fingerprint(device.cl), _RESULTS_SOURCE, options)
    digests: dict[str, str] | None = cache.load(key)
    if digests is None:
        rows = _create_samples()
        with open_kernels(device, _RESULTS_SOURCE, options, rows) as run_kernel:
            run_kernel("compute", _SAMPLE_COUNT, None)
        rows[np.isnan(rows)] = np.nan
        digests = {
            operation: cache.digest(rows[:, columns].tobytes())
            for operation, columns in _RESULT_COLUMNS.items()
        }
        cache.store(key, digests)
    return digests


def _create_samples() -> np.ndarray[Any, Any]:
    """Rows of operands: of any exponent, then near 1, then with denormal operands or results."""
    stream = np.random.PCG64(0).random_raw(2 * _SAMPLE_COUNT)  # The same in every NumPy.
    bits = stream.view(np.uint32).reshape(_SAMPLE_COUNT, 4)
    _, ordinary, tiny = np.array_split(bits, 3)
    ordinary[:] = ordinary & 0x80FF_FFFF | 0x3F00_0000
    tiny &= 0x80FF_FFFF
    tiny[:, 1] |= 0x3F00_0000
    bits[:, 3] &= 0x7FFF_FFFF
    return bits.view(np.float32)


def query_math_rate(device: Device) -> float:
    """Work-items per second in a kernel that iterates a transcendental function."""
    key = ("math rate", get_fingerprint(device.cl))
    rate: float | None = cache.load(key)
    if rate is None:
        with open_kernels(device, _RATE_SOURCE, (), np.zeros(2, np.float32)) as run_kernel:

            def time_launch(item_count: int) -> float:
                start = time.perf_counter()
                run_kernel("iterate", item_count, (min(64, device.max_group_size),))
                return time.perf_counter() - start

            item_count, seconds = 64, 0.0
            while seconds < _MIN_TIMED_SECONDS and item_count < _MAX_TIMED_ITEMS:
                item_count *= 4
                seconds = min(time_launch(item_count) for _ in range(3))
        rate = cache.load(key) or item_count / seconds  # Another process may have finished first.
        cache.store(key, rate)
    return rate
