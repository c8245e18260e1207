"""Tries a range of seeds, and counts what became of them."""

import itertools
import re
import traceback
from collections import Counter

from tests.corpus.plain import runtimes

from . import claims, oracle, runs
from .kernels import generate
from .trial import arrange

BATCH = 50
"""Kernels compiled together for the oracle."""
_NOT_VECTORIZED = re.compile(r"_local|group")


def oracle_device():
    """None if there is only PoCL, which takes over a second for each kernel of a batch."""
    return next((d for d in runtimes() if d.kind == "cpu" and not d.compiles_per_local_size), None)


def iterate_vectorizable_seeds(first=0):
    """The seeds whose kernels are likely to be vectorized, and are long enough for a strip."""
    for seed in itertools.count(first):
        kernel = generate(seed)
        if kernel.size[0] >= 32 and not kernel.wild and not _NOT_VECTORIZED.search(kernel.source):
            yield seed


def fuzz(seeds, run_every):
    """Returns the counts and a report for each failure. One seed in `run_every` is also run."""
    counts, failures = Counter(), []
    for seed, accesses in zip(seeds, oracle.observe(oracle_device(), seeds), strict=True):
        if accesses is None:
            counts["too many accesses to log"] += 1
            continue
        trial = arrange(seed, accesses)
        try:
            counts.update(_outcomes(trial, run=seed % run_every == 0))
        except Exception:
            command = f"python -m tests.fuzz analysis --first {seed} --count 1 --run-every 1"
            failures.append(f"{trial.describe()}{traceback.format_exc(-2)}reproduce: {command}")
    return counts, failures


def _outcomes(trial, run):
    footprint = claims.check(trial)
    yield "checked"
    if trial.strays:
        yield "went out of bounds"
    if footprint is None:
        yield "refused as out of bounds"
        return
    yield "split" if footprint.axes else "not split"
    if footprint.merges and footprint.axes:
        yield "split, with a merged buffer"
    if not claims.could_split(trial):
        yield "had no independent axis"
    if run and runs.has_one_result(trial):
        device = next(device for device in runtimes() if not device.simulated)
        try:
            yield "run split" if runs.compare_split(trial, device) else "run whole"
            yield from (f"run as {kind}" for kind in runs.compare_variants(trial, device))
        except AssertionError:
            if not runs.is_miscompiled(trial, device):
                raise
            yield "miscompiled by the driver, without yokecl too"
