"""Launches on fresh blocks of changing sizes: `python -m tests.robustness.soak --count 100000`.

Prints what the process holds as it goes, and fails if that grows during the second half.
"""

import argparse
import gc
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from pyopencl import _cl

import yokecl as yk
from tests import kernels
from yokecl.driver import context

_SLACK = {
    "host MiB": 32,
    "GPU MiB": 32,
    "driver objects": 64,
    "Python objects": 20_000,
    "threads": 4,
    "descriptors": 2,
}
"""How far each figure may rise. Pools and bounded caches drift with the sizes that came last."""


def teams():
    """The default team; and, split by weight, that team staged, and beside its staged self."""
    default = yk.devices()
    weighted = [device.replace(weight=2) for device in default]
    staged = [device.replace(weight=1, transfer="staged") for device in default]
    return [None, staged, weighted + staged]


def launch(program, draw, largest):
    """One launch on a new block of a random size and kind, checked."""
    size = int(largest ** draw.random()) + 1
    make = draw.choice([np.array, np.array, yk.array, yk.Resident])
    values = make(np.full(size, 7, np.int32))
    if draw.random() < 0.2:
        program.bump.submit(size, values).result()
    else:
        program.bump(size, values)
    assert (np.asarray(values) == 8).all()


def _gpu_mebibytes():
    """In use on all NVIDIA GPUs, by any process: a container cannot see which process is which."""
    if not (shutil.which("nvidia-smi") and any(each.kind == "gpu" for each in yk.devices())):
        return {}
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    words = subprocess.run(query, capture_output=True, text=True).stdout.split()
    used = [int(word) for word in words if word.isdecimal()]
    return {"GPU MiB": sum(used)} if used else {}


def _type_references():
    """Each live PyOpenCL object holds one reference to its class."""
    kinds = "Context CommandQueue _Program Kernel Buffer Image Event NannyEvent MemoryMap"
    return sum(sys.getrefcount(getattr(_cl, kind)) for kind in kinds.split())


_REFERENCES_AT_START = _type_references()


def holdings():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "host MiB": pages * os.sysconf("SC_PAGE_SIZE") >> 20,
        **_gpu_mebibytes(),
        "driver objects": _type_references() - _REFERENCES_AT_START,
        "Python objects": len(gc.get_objects()),
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--largest", type=int, default=1 << 18, help="elements in a block")
    options, draw = parser.parse_args(), random.Random(0)
    programs = [yk.Program(kernels.SOURCE, devices=team) for team in teams()]
    print("team:", *programs[0].devices)
    samples, began = [], time.perf_counter()
    for tenth in range(1, 11):
        for _ in range(options.count // 10):
            launch(draw.choice(programs), draw, options.largest)
        samples.append(holdings())
        figures = ", ".join(f"{value} {name}" for name, value in samples[-1].items())
        done, seconds = tenth * (options.count // 10), time.perf_counter() - began
        print(f"{done:>8} launches, {seconds:4.0f} s: {figures}", flush=True)
    grown = [
        name
        for name in samples[-1]
        if min(each[name] for each in samples[-2:])
        > max(each[name] for each in samples[:5]) + _SLACK[name]
    ]
    for each in context._contexts.values():
        each.trim()
    print(f"without the pools' idle buffers: {holdings()['driver objects']} driver objects")
    print(f"grown: {', '.join(grown)}" if grown else "flat")
    return bool(grown)


if __name__ == "__main__":
    sys.exit(main())
