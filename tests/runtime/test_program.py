"""Building programs, and the allocators."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import yokecl as yk
from tests.conftest import real_devices
from tests.kernels import SOURCE

FILL = "kernel void fill(global int *a) { a[get_global_id(0)] = VALUE; }"


def filled(program):
    values = np.zeros(64, np.int32)
    report = program.fill(64, values)
    return set(values.tolist()), report


def test_a_build_error_has_the_users_line(runtime):
    with pytest.raises(yk.BuildError, match=r"(?s)<source>:3:\d+.*missing"):
        yk.Program("// one\nkernel void k(global int *a) {\n a[0] = missing;\n}", devices=[runtime])


@pytest.mark.parametrize("options", ["-D VALUE=7", ["-D", "VALUE=7"], ["-DX -DVALUE=7"]])
def test_options_may_be_grouped_in_any_way(cpu, options):
    assert filled(yk.Program(FILL, options=options, devices=[cpu]))[0] == {7}


def test_a_definition_may_hold_spaces(runtime):
    assert filled(yk.Program(FILL, options=["-DVALUE=3 + 4"], devices=[runtime]))[0] == {7}


def test_a_changed_include_is_seen(runtime, tmp_path):
    folder = tmp_path / "my kernels"
    folder.mkdir()
    (folder / "fill.cl").write_text(f'#include "value.h"\n{FILL}')
    for value in (1, 2):
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        assert filled(yk.Program.from_file(folder / "fill.cl", devices=[runtime]))[0] == {value}


def test_the_analysis_sees_the_devices_own_macros(runtime):
    source = """kernel void fill(global int *a) {
    #if defined(cl_khr_byte_addressable_store) && __OPENCL_VERSION__ >= 110 && !defined(NOTHING)
        a[63 - get_global_id(0)] = 5;
    #else
        a[0] = 6;
    #endif
    }"""
    team = [runtime.replace(weight=1, transfer="staged")] * 2
    values, report = filled(yk.Program(source, devices=team))
    assert values == {5} and report.split


def test_devices_that_would_compile_different_code_do_not_share_a_launch(simulator):
    source = (
        f"#if __OPENCL_VERSION__ > 120\n#define VALUE 1\n#else\n#define VALUE 2\n#endif\n{FILL}"
    )
    team = [real_devices()[0].replace(weight=1), simulator.replace(weight=1)]
    values, report = filled(yk.Program(source, devices=team))
    assert values == {1}
    assert not report.split and "#if" in report.reason


def test_kernels_by_name(cpu):
    program = yk.Program(SOURCE, devices=cpu)
    assert program.bump is program["bump"] and "bump" in program
    assert not hasattr(program, "absent")
    with pytest.raises(KeyError, match=r"no kernel 'absent'. The program has: scale, bump"):
        program["absent"]


def test_programs_and_kernels_pickle_with_their_team(cpu):
    team = [cpu.replace(weight=3), cpu.replace(weight=1, transfer="staged", memory_limit=1 << 20)]
    program = yk.Program(FILL, options="-DVALUE=4", devices=team)
    values, report = filled(pickle.loads(pickle.dumps(program)))
    assert values == {4} and [share.device for share in report.shares] == team
    assert pickle.loads(pickle.dumps(program.fill)).devices == tuple(team)


@pytest.mark.parametrize("devices", [[], [0], 3])
def test_a_wrong_team_is_refused(devices):
    with pytest.raises(yk.ArgumentError, match="devices must be"):
        yk.Program(SOURCE, devices=devices)


def test_allocators_give_aligned_plain_arrays():
    made = [
        yk.empty((3, 5), "int16"),
        yk.zeros((3, 5), np.int16),
        yk.empty_like(np.zeros((3, 5), ">i2", order="F")),
        yk.array(np.arange(15).reshape(5, 3).T, "int16"),
    ]
    for each in made:
        assert type(each) is np.ndarray and each.flags.c_contiguous and each.flags.writeable
        assert (each.shape, each.dtype, each.ctypes.data % 4096) == ((3, 5), np.int16, 0)
    assert not made[1].any()
    assert np.array_equal(made[3], np.arange(15).reshape(5, 3).T)
    assert yk.zeros(0).shape == (0,) and yk.zeros(()) == 0


def test_memory_is_freed_with_the_last_view_even_after_launches(team):
    gc.disable()
    try:
        values = yk.zeros(1 << 20, np.int32)
        owner, view = weakref.ref(values.base.base), values[10:]
        kernel = yk.Program(SOURCE, devices=team).bump
        kernel(values.size, values)
        kernel.submit(values.size, values).result()
        del values
        assert owner() is not None and (view == 2).all()
        del view
        assert owner() is None
    finally:
        gc.enable()


def test_importing_starts_no_driver_and_loads_no_extra(python):
    loaded = python("import sys, yokecl; print(*sys.modules)").split()
    assert "yokecl" in loaded
    assert not {"pyopencl", "dask", "zarr", "tifffile", "typer"} & set(loaded)


def test_a_pickle_of_version_0_1_0_still_loads(tmp_path, monkeypatch):
    stored = (
        b'(cyokecl.runtime.program\nrebuild\np0\n(V#include "step.h"\\u000akernel void add(global'
        b" int *a) { a[get_global_id(0)] += STEP * N; }\np1\n(V-DN=2\np2\nV-I.\np3\ntp4\nVcpu\np5\n"
        b"V<source>\np6\ntp7\nRp8\ncyokecl.runtime.kernel\n_kernel_of\np9\n(g7\nVadd\np10\ntp11\n"
        b"Rp12\ntp13\n."
    )
    (tmp_path / "step.h").write_text("#define STEP 3\n")
    monkeypatch.chdir(tmp_path)
    (program, kernel), values = pickle.loads(stored), np.zeros(4, np.int32)
    program.add(4, values)
    kernel(4, values)
    assert values.tolist() == [12] * 4
