"""A few hundred random kernels. `python -m tests.fuzz analysis` tries any number."""

import itertools
from types import SimpleNamespace

import pytest

from tests.fuzz import claims, oracle
from tests.fuzz.campaign import BATCH, fuzz, iterate_vectorizable_seeds, oracle_device
from tests.fuzz.trial import arrange
from yokecl.compiler.analysis import inference
from yokecl.compiler.results import Axis, Merge
from yokecl.errors import ArgumentError

pytestmark = pytest.mark.skipif(oracle_device() is None, reason="needs Oclgrind or Intel's runtime")


@pytest.mark.parametrize("first", range(0, 8 * BATCH, BATCH))
def test_no_claim_about_a_random_kernel_is_false(first):
    counts, failures = fuzz(range(first, first + BATCH), run_every=5)
    assert not failures, "\n\n".join(failures)
    assert counts["split"] >= BATCH // 4
    assert counts["had no independent axis"] > 0


def test_vectorized_variants_of_random_kernels_give_the_same_result():
    counts, failures = fuzz(
        list(itertools.islice(iterate_vectorizable_seeds(), BATCH)), run_every=1
    )
    assert not failures, "\n\n".join(failures)
    assert counts["run as a vectorized kernel"] >= BATCH // 5


def _with_touches(change):
    return lambda true: {"touch": lambda box: tuple(map(change, true.touch(box)))}


def _refuse(_):
    raise ArgumentError("out of bounds")


LIES = {
    "misses the read": _with_touches(lambda touch: touch._replace(reads=touch.reads[1:])),
    "misses the write": _with_touches(lambda touch: touch._replace(writes=touch.writes[1:])),
    "does not write": _with_touches(lambda touch: touch._replace(sure=True)),
    "is not independent": lambda _: {"axes": (Axis(0, 24),), "obstacle": None},
    "is not touched by": lambda _: {"merges": {1: Merge("add", None)}},
    "every access was in bounds": _refuse,
}


@pytest.fixture(scope="module")
def trials():
    seeds = range(BATCH)
    observed = zip(seeds, oracle.observe(oracle_device(), seeds), strict=True)
    return [arrange(seed, accesses) for seed, accesses in observed]


@pytest.mark.parametrize("complaint", LIES)
def test_the_oracle_catches_each_kind_of_false_claim(complaint, trials, monkeypatch):
    honest = inference.compute_footprint

    def lying(*question):
        true = honest(*question)
        facts = {name: getattr(true, name) for name in ("axes", "obstacle", "merges", "touch")}
        return SimpleNamespace(**facts | LIES[complaint](true))

    monkeypatch.setattr(inference, "compute_footprint", lying)
    complaints = []
    for trial in trials:
        try:
            claims.check(trial)
        except AssertionError as error:
            complaints.append(str(error))
    assert any(complaint in text for text in complaints)
