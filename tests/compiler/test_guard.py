"""Which accesses get a check, and in which generated kernels."""

import numpy as np
import pytest

import yokecl as yk
from tests.corpus import EVERYDAY
from tests.corpus.case import Case
from tests.corpus.plain import launch_of, unit_of
from yokecl.compiler.analysis.inference import compute_footprint
from yokecl.compiler.pipeline import KernelCompiler, Target
from yokecl.compiler.results import Extra


def create_checking_compiler(case, address_bits=64):
    kernel = unit_of(case).get_kernel(case.name)
    launch = launch_of(case, kernel.signature, address_bits)
    return KernelCompiler(
        kernel, Target(address_bits, checks=compute_footprint(kernel, launch).checks)
    ), launch


def test_kernels_that_tile_in_local_memory_have_no_checks():
    cases = [case for group in EVERYDAY.values() for case in group if "barrier" in case.source]
    assert len(cases) > 5
    for case in cases:
        compiler, launch = create_checking_compiler(case)
        source = compiler.generate_general(launch)
        assert not source.sites and Extra("status") not in source.extras, case.name


def make_gather(length):
    source = """kernel void gather(global float *table, global int *indices, global float *out) {
        out[get_global_id(0)] = table[indices[get_global_id(0)]];
    }"""
    return Case(source, (64,), [np.zeros(length, "f4"), np.zeros(64, "i4"), np.zeros(64, "f4")])


def test_one_text_checks_every_length_and_suits_a_32_bit_device():
    pairs = [create_checking_compiler(make_gather(length), 32) for length in (10, 1000)]
    short, long = (compiler.generate_general(launch) for compiler, launch in pairs)
    assert short == long and [site.name for site in short.sites] == ["table"]
    assert "long" not in short.text


def test_a_coarsened_kernel_keeps_its_check_and_needs_no_atomic():
    compiler, launch = create_checking_compiler(make_gather(10))
    text = compiler.generate_specialized(launch, coarsen=True).source.text
    assert "checked" in text and "restrict" in text and "atom" not in text


def test_a_checked_kernel_is_vectorized_under_a_divergent_branch(cpu):
    source = """kernel void pick(global const int *indices, global int *out) {
        int i = get_global_id(0), own[4] = {i, 1, 2, 3};
        if (i % 3) out[i] = own[indices[i]];
    }"""
    pick, ids = yk.Program(source, devices=[cpu]).pick, np.arange(1 << 18, dtype="i4")
    indices, out = np.where(ids % 3, 0, 99).astype("i4"), np.zeros_like(ids)
    assert pick.explain(ids.size, indices, out).code[0].is_vectorized
    pick(ids.size, indices, out)
    indices[1000] = -7
    with pytest.raises(yk.BoundsError, match=r"`own` out of bounds at line 3: index -7"):
        pick(ids.size, indices, out)
    np.testing.assert_array_equal(out, np.where(indices == 0, ids, 0))
