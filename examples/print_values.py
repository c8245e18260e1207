"""Fills device memory from the host, adds 1 on the device, and prints 1 to 10 from the kernel.

There is no map to wait for: `view()` returns only once the memory is the host's to write. With
ten values, `--small` has nothing to shrink.
"""

import numpy as np

import yokecl as yk

SOURCE = r"""
kernel void add_one(global int *values) {
    size_t i = get_global_id(0);
    values[i] += 1;
    printf("%d\n", values[i]);
}
"""

values = yk.Resident.empty(10, np.int32)
values.view()[:] = np.arange(10)

yk.Program(SOURCE).add_one(10, values)

assert values.get().tolist() == list(range(1, 11))
