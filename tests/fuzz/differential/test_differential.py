"""A sample of random kernels. `python -m tests.fuzz code` runs any number."""

from collections import Counter

import pytest

from tests.fuzz.differential.comparison import check_kernel
from tests.fuzz.tasks import select_devices
from yokecl.compiler.transforms.vectorize import values


@pytest.mark.parametrize("first_seed", range(0, 48, 12))
def test_the_vectorized_kernel_gives_the_bits_of_the_general_one(first_seed):
    devices = [device for device in select_devices() if device.kind == "cpu"][:1]
    seeds = range(first_seed, first_seed + 12)
    counts = sum((check_kernel(seed, devices, variant_count=1) for seed in seeds), Counter())
    assert counts[f"ran vectorized on {devices[0].platform}"] >= len(seeds) // 3


@pytest.mark.parametrize("seed", [100, 101])
def test_every_variant_on_every_runtime_gives_the_same_bits(seed):
    assert check_kernel(seed, select_devices())["compared"]


def test_the_comparison_detects_a_vectorizer_that_ignores_masks(monkeypatch):
    monkeypatch.setattr(values, "blend_lanes", lambda mask, chosen, other: chosen)
    with pytest.raises(AssertionError, match="differ"):
        for seed in range(200, 220):
            check_kernel(seed, select_devices()[:1], variant_count=1)
