"""Runs a random kernel in several configurations through the public interface, and compares."""

import random
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

import yokecl as yk
from tests.corpus.plain import run_whole
from yokecl.compiler.results import Axis, Diagnostic
from yokecl.planning.tuning import Choice
from yokecl.runtime import variants
from yokecl.runtime.tuner import Tuner

from .kernels import generate_kernel

_CANARY, _MARGIN_BYTES = 0xA5, 4096
_UNOPTIMIZED = ("-cl-opt-disable",)
_CPU_VARIANTS = ("vectorized", "general", "vectorized with constants", "specialized", "coarsened")
_GPU_VARIANTS = ("coarsened", "specialized", "general")


class Configuration(NamedTuple):
    device: yk.Device
    variant: str = "general"
    members: tuple[tuple[bool, int], ...] = ((False, 1),)
    """For each member of the team: whether it is staged, and its weight."""
    local_size: tuple[int, ...] | None = None
    group_shape: int = 0
    is_streaming: bool = False


class Result(NamedTuple):
    arrays: dict[int, np.ndarray]
    is_out_of_bounds: bool = False


def check_kernel(seed, devices, variant_count=None):
    """Raises `AssertionError` for a difference. Returns what the kernel had and ran as.

    The general kernel on `devices[0]` is compared with up to `variant_count` variants on each
    device and, if OpenCL defines the result, with the source under plain PyOpenCL.
    """
    kernel, generator = generate_kernel(seed), random.Random(seed)
    if "inexact functions" in kernel.features:
        devices = [generator.choice(devices)]
    baseline = Configuration(devices[0])
    configurations = [
        _draw_configuration(generator, device, variant, kernel.local_size)
        for device in devices
        for variant in _draw_variants(generator, device)[:variant_count]
    ]
    outcomes = {"compared", *(f"with {feature}" for feature in kernel.features - {"portable"})}
    for index, case in enumerate(kernel.cases):
        try:
            expected = _run_case(case, baseline, outcomes)
            if "portable" in kernel.features and baseline.device.kind == "cpu" and not index:
                arguments = run_whole(baseline.device, replace(case, options=_UNOPTIMIZED))
                _assert_equal(expected, Result(_get_arrays(arguments)), "the source")
                outcomes.add("compared with the source under plain PyOpenCL")
            # Only these variants serve a second launch without another compile.
            for configuration in configurations:
                if not index or configuration.variant in ("general", "vectorized"):
                    _compare_runs(case, configuration, baseline, expected, outcomes)
        except Exception as error:
            is_refused = isinstance(error, yk.ArgumentError) and "out of bounds" in str(error)
            if is_refused and "indices out of bounds" in kernel.features:
                return Counter(["refused as certainly out of bounds"])
            scalars = [value for value in case.arguments if not isinstance(value, np.ndarray)]
            error.add_note(f"{case.source}global size {case.size}, local {case.local}, {scalars}")
            raise
    return Counter(outcomes)


def _compare_runs(case, configuration, baseline, expected, outcomes):
    try:
        _assert_equal(_run_case(case, configuration, outcomes), expected, configuration)
    except AssertionError as error:
        with suppress(AssertionError):
            case = replace(case, options=_UNOPTIMIZED)
            results = [_run_case(case, run, set()) for run in (configuration, baseline)]
            _assert_equal(*results, configuration)
            error.add_note("Unoptimized, they agree: suspect a driver bug or undefined behaviour.")
        raise


def _draw_variants(generator, device):
    """The first is the one that large launches run."""
    first, *others = _CPU_VARIANTS if device.kind == "cpu" else _GPU_VARIANTS
    return [first, *generator.sample(others, len(others))]


def _draw_configuration(generator, device, variant, local_size):
    member_count = generator.choice([1, 1, 2, 3])
    return Configuration(
        device,
        variant,
        tuple((generator.random() < 0.5, generator.randint(1, 4)) for _ in range(member_count)),
        local_size if generator.random() < 0.3 else None,
        generator.randrange(2),
        generator.random() < 0.5,
    )


def _run_case(case, configuration, outcomes):
    device = configuration.device
    team = [
        device.replace(transfer="staged" if is_staged else device.transfer, weight=weight)
        for is_staged, weight in configuration.members
    ]
    arguments, blocks = list(case.arguments), {}
    for position, array in _get_arrays(case.arguments).items():
        blocks[position] = yk.empty(array.nbytes + 2 * _MARGIN_BYTES, "u1")
        blocks[position][:] = _CANARY
        interior = blocks[position][_MARGIN_BYTES:-_MARGIN_BYTES]
        interior[:] = array.reshape(-1).view("u1")
        arguments[position] = interior.view(array.dtype).reshape(array.shape)
    is_out_of_bounds = False
    with _force_variant(configuration, outcomes):
        kernel = yk.Program(case.source, options=case.options, devices=team)[case.name]
        try:
            local_size = case.local or configuration.local_size
            report = kernel(case.size, *arguments, local_size=local_size, global_offset=case.offset)
            outcomes.update(["split"] * report.split)
        except yk.BoundsError:
            is_out_of_bounds = True
            outcomes.add("raised BoundsError")
    for position, block in blocks.items():
        margins = np.concatenate([block[:_MARGIN_BYTES], block[-_MARGIN_BYTES:]])
        assert (margins == _CANARY).all(), f"{configuration} wrote outside argument {position}"
    return Result(_get_arrays(arguments), is_out_of_bounds)


@contextmanager
def _force_variant(configuration, outcomes):
    """The first launch of a new `Program` runs the variant, if there is one."""

    def generate_variants(self):
        compiler, launch, footprint = self._compiler, self._launch, self._layout.footprint
        name, variant = configuration.variant, None
        if name.startswith("vectorized"):
            is_repeated = name != "vectorized"
            variant = compiler.generate_vectorized(launch, footprint, is_repeated=is_repeated)
        elif name == "specialized" or (name == "coarsened" and Axis(0, 1) in footprint.axes):
            variant = compiler.generate_specialized(launch, coarsen=name == "coarsened")
        if isinstance(variant, Diagnostic):
            variant = None
        elif variant and variant.schedule and variant.schedule.reuse != "none":
            outcomes.add(f"ran a {variant.schedule.reuse} loop nest")
        outcomes.add(f"ran {name if variant else 'general'} on {configuration.device.platform}")
        try:
            if variant:
                self._source.build(self._context, self._device, variant.source)
        except yk.BuildError as error:  # A launch would silently run the general kernel instead.
            raise AssertionError(f"the {name} kernel does not compile") from error
        yield variant

    def choose(tuner, members=None):
        everyone = tuple(range(len(configuration.members) if tuner.splittable else 1))
        return Choice(members or everyone, 0, configuration.group_shape)

    streamed_bytes = 0 if configuration.is_streaming else 1 << 62
    with (
        mock.patch.object(variants.Variants, "_generate_variants", generate_variants),
        mock.patch.object(variants, "_MIN_STREAMED_BYTES", streamed_bytes),
        mock.patch.object(Tuner, "choose", choose),
    ):
        yield


def _get_arrays(arguments):
    return {n: value for n, value in enumerate(arguments) if isinstance(value, np.ndarray)}


def _get_bits(array):
    """All NaNs count as equal."""
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.float32("nan"), array)
    return array.reshape(-1).view("u1" if array.dtype.names else f"u{array.itemsize}")


def _assert_equal(actual, expected, label):
    assert actual.is_out_of_bounds == expected.is_out_of_bounds, f"BoundsError differs: {label}"
    for position, array in actual.arrays.items():
        actual_bits, expected_bits = _get_bits(array), _get_bits(expected.arrays[position])
        indices = np.flatnonzero(actual_bits != expected_bits)
        assert not indices.size, (
            f"{indices.size} elements of argument {position} differ, at {indices[:8]}:"
            f" {actual_bits[indices[0]]:#x} and {expected_bits[indices[0]]:#x}; {label}"
        )
