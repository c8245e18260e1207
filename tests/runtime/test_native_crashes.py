"""Sources and launches that could kill the interpreter. Each test runs in a subprocess."""

import pytest

from tests.conftest import real_devices

INVALID_STATEMENTS = [
    "a[0] = sqrt(n);",
    "a[0] = min(a[1], 1);",
    "a[0] = pow(a[1]);",
    "a[0] = sqrt;",
    "a[0] = sizeof(sqrt(n)) + sizeof(missing);",
    "a[0] = __builtin_clz;",
    "a[0] = __builtin_clz(1, 2, 3);",
    "float t[sqrt(n)]; a[0] = t[0];",
    "__typeof__(sqrt(n)) t; a[0] = t;",
    "__auto_type t[2] = n;",
    "struct S { missing m; } s; a[0] = s.m;",
    "a[0] = ((float4)(sqrt(n))).x;",
    "switch (sqrt(n)) { case min(1.0f, 1): break; }",
]


def test_a_source_error_raises_a_build_error_with_the_log(python):
    output = python(f"""
        import yokecl as yk
        for statement in {INVALID_STATEMENTS!r}:
            try:
                source = "kernel void k(global float *a, int n) {{\\n" + statement + "\\n}}"
                yk.Program(source, devices="cpu")
            except yk.BuildError as error:
                print("<source>:2:" in str(error))
    """)
    assert output.split() == ["True"] * len(INVALID_STATEMENTS)


@pytest.mark.parametrize("first_step", ["yk.devices('all')", "parse('')"])
def test_pocl_keeps_its_handler_for_division_by_zero(python, first_step):
    if not any(device.compiles_per_local_size for device in real_devices()):
        pytest.skip("PoCL is not installed")
    output = python(f"""
        import os
        import numpy as np
        import yokecl as yk
        from yokecl.compiler.frontend.unit import parse
        {first_step}
        pocl = next(device for device in yk.devices("all") if device.compiles_per_local_size)
        source = "kernel void k(global int *a) {{ int i = get_global_id(0); a[i] = 1000 / a[i]; }}"
        for device in yk.devices("all"):
            yk.Program(source, devices=device).k(64, np.ones(64, np.int32))
        counts = np.arange(64, dtype=np.int32)
        yk.Program(source, devices=pocl).k(64, counts)
        print((counts[1:] == 1000 // np.arange(1, 64)).all(), "LIBCLANG" in str(os.environ))
    """)
    assert output.split() == ["True", "False"]
