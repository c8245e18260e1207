"""Sorting a private window gives the median, in the vector code of CPUs as anywhere else."""

import numpy as np
import pytest

import yokecl as yk

WIDTH, HEIGHT = 530, 500
SORTS = {
    "bubble": """
        for (i = 0; i < N; i++)
            for (j = 0; j < N - 1 - i; j++)
                if (v[j] > v[j + 1]) swap(&v[j], v + j + 1);""",
    "insertion": """
        for (i = 1; i < N; i++) {
            T key = v[i];
            j = i - 1;
            while (j >= 0 && v[j] > key) { v[j + 1] = v[j]; j--; }
            v[j + 1] = key;
        }""",
    "insertion with break": """
        for (int m = 1; m < N; m++) {
            T key = v[m];
            for (j = m; j > 0; j--) {
                if (v[j - 1] <= key) break;
                v[j] = v[j - 1];
            }
            v[j] = key;
        }""",
    "selection": """
        for (i = 0; i <= N / 2; i++) {
            int least = i;
            for (j = i + 1; j < N; j++)
                if (v[j] < v[least]) least = j;
            if (least != i) swap(&v[i], &v[least]);
        }""",
}


def make_source(sort, element_type, radius):
    return f"""
    #define T {element_type}
    #define N {(2 * radius + 1) ** 2}
    void swap(T *a, T *b) {{ T old = *a; *a = *b; *b = old; }}
    kernel void median(global const T *source, global T *target, int width, int height) {{
        int x = get_global_id(0), y = get_global_id(1), count = 0, i, j;
        T v[N];
        for (j = -{radius}; j <= {radius}; j++)
            for (i = -{radius}; i <= {radius}; i++)
                v[count++] =
                    source[clamp(y + j, 0, height - 1) * width + clamp(x + i, 0, width - 1)];
        {SORTS[sort]}
        target[y * width + x] = v[N / 2];
    }}"""


@pytest.mark.parametrize(
    ("sort", "element_type", "radius"),
    [
        ("bubble", "float", 1),
        ("insertion", "uchar", 1),
        ("insertion", "float", 2),
        ("insertion with break", "float", 1),
        ("selection", "float", 1),
    ],
)
def test_a_median_filter_sorts_each_window(runtime, sort, element_type, radius):
    dtype = np.uint8 if element_type == "uchar" else np.float32
    source = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH)).astype(dtype)
    target = np.empty_like(source)
    program = yk.Program(make_source(sort, element_type, radius), devices=[runtime])
    program.median((WIDTH, HEIGHT), source, target, WIDTH, HEIGHT)
    padded = np.pad(source, radius, "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2)
    np.testing.assert_array_equal(target, np.median(windows, axis=(2, 3)))


def test_a_branch_that_no_work_item_takes_leaves_a_private_array_alone(runtime):
    source = """kernel void pick(global const int *keys, global int *results, int far) {
        int x = get_global_id(0), key = keys[x], v[4] = {key, 1, 2, 3}, found = 0, j = 7;
        if (key < 0) { v[far] = 9; found = v[far + 1]; }
        if (key & 1) { j = key & 2; v[j] += 10; }
        results[x] = found + v[0] + 2 * v[2] + v[3] + j;
    }"""
    keys = np.arange(WIDTH * HEIGHT, dtype=np.int32)
    results = np.empty_like(keys)
    yk.Program(source, devices=[runtime]).pick(keys.size, keys, results, 1 << 28)
    np.testing.assert_array_equal(results, keys + 7 + np.choose(keys % 4, [7, 10, 7, 22]))
