"""What a device can do, measured with plain PyOpenCL.

Every piece of work is sized from a trial run, so a slow device takes no longer than a fast one.
"""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyopencl as cl

from yokecl.driver.measure_routes import SOURCE, Step, Way, Words, pinned_like, ways
from yokecl.driver.plain import Plain, failures_of
from yokecl.errors import DeviceError

_ARITHMETIC = """
kernel void arithmetic(global float *out, int rounds) {
    float16 a = (float16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
        + (float)get_global_id(0);
    float16 b = a + 0.25f, c = a + 0.5f, d = a + 0.75f;
    for (int i = 0; i < rounds; i++) {
        a = a * 0.5f + 1.0f;
        b = b * 0.5f + 1.0f;
        c = c * 0.5f + 1.0f;
        d = d * 0.5f + 1.0f;
    }
    a += b + c + d;
    float4 sum = a.s0123 + a.s4567 + a.s89ab + a.scdef;
    out[get_global_id(0)] = sum.x + sum.y + sum.z + sum.w;
}
"""
_OPERATIONS_PER_ROUND = 4 * 16 * 2
_ROUNDS = 256
_LARGEST_ARRAY = 128 << 20


@dataclass(frozen=True)
class Transfer:
    """One way of moving data. Rates are bytes per second, and None where they do not apply."""

    way: str
    trip: float | None = None
    """The input's and the output's bytes together, over the time from host to kernel to host."""
    up: float | None = None
    down: float | None = None
    both: float | None = None
    """Both directions together, when they are asked for at once."""
    problem: str = ""

    def checked(self, values: Words, result: Words) -> "Transfer":
        """A speed counts only if the kernel's result arrived."""
        right = np.array_equal(result, values + 1)
        return self if right else Transfer(self.way, problem="the result was wrong")


def median_seconds(step: Step, budget: float) -> float:
    """Of at least three runs that take about `budget` in all, after one that is not counted."""
    step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Meter:
    """Measures one device, giving each figure about `budget` seconds."""

    def __init__(self, device: cl.Device, budget: float) -> None:
        self._budget = budget
        self._long_enough = budget / 16
        with failures_of(device):
            self._plain = Plain(device, SOURCE + _ARITHMETIC)
            self.values = self._sized_values()
            self._items, self.compute = self._sized_arithmetic()

    def transfers(self) -> list[Transfer]:
        return [self._transfer(name, way) for name, way in ways(self._plain).items()]

    def latency(self) -> float:
        """Seconds to launch one work-item and to learn that it is finished."""
        with failures_of(self._plain.device):
            return median_seconds(self._arithmetic(1, 0), self._budget)

    def compute_rate(self) -> float:
        """Single-precision operations per second, a multiply-add being two."""
        with failures_of(self._plain.device):
            seconds = median_seconds(self.compute, self._budget)
        return self._items * _ROUNDS * _OPERATIONS_PER_ROUND / seconds

    def copy_overlap(self) -> float:
        """How far uploads from pinned memory run during a kernel; see `overlap`."""
        plain = self._plain
        with failures_of(plain.device), pinned_like(plain, self.values) as src:
            buffer = cl.Buffer(plain.context, cl.mem_flags.READ_ONLY, src.nbytes)
            upload = partial(cl.enqueue_copy, cl.CommandQueue(plain.context), buffer, src)
            return overlap([self.compute, upload], self._budget)

    def _transfer(self, name: str, way: Way) -> Transfer:
        def rate(step: Step | None, directions: int) -> float | None:
            if step is None:
                return None
            return directions * self.values.nbytes / median_seconds(step, self._budget)

        try:
            with way(self._plain, self.values) as route:
                trip, both = rate(route.trip, 2), rate(route.both, 2)
                up, down = rate(route.up, 1), rate(route.down, 1)
                return Transfer(name, trip, up, down, both).checked(self.values, route.result())
        except cl.Error as error:
            return Transfer(name, problem=str(error))

    def _sized_values(self) -> Words:
        device = self._plain.device
        most = min(_LARGEST_ARRAY, device.max_mem_alloc_size, device.global_mem_size // 16)
        values = np.arange(1 << 9, dtype=np.uint32)
        way = next(iter(ways(self._plain).values()))
        while 4 * values.nbytes <= most:
            with way(self._plain, values) as route:
                if median_seconds(route.trip, 0) > self._long_enough:
                    break
            values = np.arange(4 * values.size, dtype=np.uint32)
        return values

    def _sized_arithmetic(self) -> tuple[int, Step]:
        items = self._plain.device.max_compute_units
        while median_seconds(step := self._arithmetic(items, _ROUNDS), 0) < self._long_enough:
            if 16 * items > self._plain.device.max_mem_alloc_size:
                break
            items *= 4
        return items, step

    def _arithmetic(self, items: int, rounds: int) -> Step:
        plain = self._plain
        out = cl.Buffer(plain.context, cl.mem_flags.WRITE_ONLY, 4 * items)
        kernel, count = plain.kernels["arithmetic"], np.int32(rounds)
        return lambda: kernel(plain.queue, (items,), None, out, count).wait()


def overlap(steps: Sequence[Step], budget: float) -> float:
    """1 if the steps, a thread each, take no longer together than alone; 0 if they take turns."""

    def repeat(step: Step, count: int) -> None:
        for _ in range(count):
            step()

    try:
        alone = [median_seconds(step, budget) for step in steps]
        # Equal lengths, or the noise of the longest would hide all of the others.
        counts = [round(max(alone) / seconds) for seconds in alone]
        lengths = [count * seconds for count, seconds in zip(counts, alone, strict=True)]
        with ThreadPoolExecutor(len(steps)) as threads:
            together = median_seconds(lambda: list(threads.map(repeat, steps, counts)), budget)
    except cl.Error as error:
        raise DeviceError(f"the devices could not run together: {error}") from error
    return min(1.0, max(0.0, (sum(lengths) - together) / (sum(lengths) - max(lengths))))
