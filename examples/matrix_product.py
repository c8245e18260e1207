"""A matrix product on two devices at the same time, and a timeline that shows it.

Each device gets some rows of `a` and `c`, and all of `b`. Writes matrix_product.html.
"""

import sys

import numpy as np

import yokecl as yk

SOURCE = """
kernel void multiply(global const float *a, global const float *b, global float *c, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0.0f;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
"""

n = 24 if "--small" in sys.argv else 1000

team = yk.devices()
if len(team) == 1:  # A lone device plays both parts.
    team = [team[0].replace(weight=1)] * 2
program = yk.Program(SOURCE, devices=team)

a, b = np.random.default_rng(0).random((2, n, n), np.float32)
c = yk.empty((n, n), np.float32)
print(program.multiply.explain((n, n), a, b, c, n))

with yk.trace("matrix_product.html"):
    report = program.multiply((n, n), a, b, c, n)
print(report)

np.testing.assert_allclose(c, a @ b, rtol=1e-4)
print("Open matrix_product.html to see the devices at work side by side.")
