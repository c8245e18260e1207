"""A stored binary stands in for a compile only where it is the same program."""

import base64

import numpy as np
import pytest

import yokecl as yk
from yokecl import cache
from yokecl.driver import binaries, builds

_SOURCE = "kernel void scale(global float *a) { a[get_global_id(0)] *= FACTOR; }"


@pytest.fixture
def compiles(cpu, monkeypatch, tmp_path):
    """The texts that reach the compiler, from an empty cache."""
    if not cpu.forgets_builds:
        pytest.skip("this runtime keeps its own binaries")
    texts, real = [], binaries.compile_program
    monkeypatch.setenv("YOKECL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        binaries, "compile_program", lambda *args: texts.append(args[2]) or real(*args)
    )
    return texts


def scaled(cpu, options, source=_SOURCE, value=1.0):
    builds._builds.clear()  # As in a new process.
    values = np.full(64, value, np.float32)
    yk.Program(source, devices=[cpu], options=options).scale(values.size, values)
    return set(values.tolist())


def test_each_text_and_set_of_options_is_compiled_once(cpu, compiles):
    for _ in range(2):
        assert scaled(cpu, "-DFACTOR=2") == {2}
        assert scaled(cpu, "-DFACTOR=3") == {3}
        assert scaled(cpu, "-DFACTOR=3", _SOURCE.replace("*=", "+=")) == {4}
    assert len(compiles) == 3


def test_a_binary_keeps_the_options_that_act_at_run_time(cpu, compiles):
    options = "-DFACTOR=0.5f", "-DFACTOR=0.5f -cl-denorms-are-zero"
    compiled, loaded = ([scaled(cpu, each, value=2**-126) for each in options] for _ in range(2))
    assert loaded == compiled and compiled[0] == {2**-127} and len(compiles) == 2


def test_a_binary_that_the_driver_refuses_is_compiled_again(cpu, compiles, monkeypatch):
    store, junk = cache.store, base64.b64encode(b"no program").decode()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "store", lambda key, _: key[0] != "binary" or store(key, junk))
        assert scaled(cpu, "-DFACTOR=2") == {2}
    assert scaled(cpu, "-DFACTOR=2") == scaled(cpu, "-DFACTOR=2") == {2}
    assert len(compiles) == 2


def test_a_source_is_compiled_again_only_when_a_header_changes(cpu, compiles, tmp_path):
    for factor in (2, 3, 3):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}\n")
        assert scaled(cpu, [f"-I{tmp_path}"], f'#include "factor.h"\n{_SOURCE}') == {factor}
    assert len(compiles) == 2
