"""Adds two arrays of 16 Mi ints, with no memory flags to choose.

A probe has found out whether each device works in host memory, and repeated launches settle on
the fastest members. Forced copies are shown for comparison; `yokecl bench` times every other way.
"""

import sys

import numpy as np

import yokecl as yk

SOURCE = """
kernel void add(global const int *a, global const int *b, global int *sum) {
    size_t i = get_global_id(0);
    sum[i] = a[i] + b[i];
}
"""

count = 1024 if "--small" in sys.argv else 16 << 20

a = yk.array(np.arange(count), np.int32)
b = yk.array(np.arange(count) % 7, np.int32)


def best_of_five(team: list[yk.Device]) -> yk.Report:
    """Add the arrays on `team`, and check the result."""
    add = yk.Program(SOURCE, devices=team).add
    total = yk.zeros(count, np.int32)
    reports = [add(count, a, b, total) for _ in range(5)]
    assert np.array_equal(total, a + b)
    return min(reports, key=lambda report: report.seconds)


for device in yk.devices():
    print(f"{device} is {device.transfer}: {device.transfer_reason}")

chosen = best_of_five(yk.devices())
print("\nAs yokecl chooses:", chosen, sep="\n")

copying = best_of_five([device.replace(transfer="staged") for device in yk.devices()])
print("\nWith copies forced:", copying, sep="\n")
