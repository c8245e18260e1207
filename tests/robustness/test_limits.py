"""What is past a stated limit is refused, under a cap on memory and processor time."""

import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are set from /proc")
def test_monstrous_sources_and_launches_are_refused_cheaply(python):
    printed = python(r"""
        import resource, time
        import numpy as np, yokecl as yk

        def program(body, head=""):
            return yk.Program(f"{head}\nkernel void f(global int *a) {{ {body} }}", devices="cpu")

        small, values = program("a[get_global_id(0) & 7] = 1;"), np.zeros(8, np.int32)
        small.f(8, values)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30,) * 2)
        doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(60))
        for attempt in (
            lambda: program("a[0] = 1;\n" * 200_000),
            lambda: program(f"a[0] = {'(' * 50_000}1{')' * 50_000};"),
            lambda: program(f"a[0] = {'1 + ' * 100_000}1;"),
            lambda: program("M60", "#define M0 a[0]++;\n" + doubling),
            lambda: small.f((1 << 30, 1 << 30), values),
            lambda: small.f(8, values, global_offset=1 << 64),
        ):
            try:
                attempt()
            except yk.Error as error:
                print(type(error).__name__, error)
    """)
    lines = printed.splitlines()
    assert [line.split()[0] for line in lines] == ["BuildError"] * 4 + ["ArgumentError"] * 2
    assert all("limit" in line or "past 2^" in line for line in lines), printed
