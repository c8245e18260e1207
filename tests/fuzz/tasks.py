"""The tasks of `python -m tests.fuzz`. Each returns counts of outcomes and failure reports."""

import traceback
from collections import Counter

import tests.conftest  # noqa: F401  (names Oclgrind to the loader)
import yokecl as yk
from tests.corpus.plain import runtimes

from . import campaign
from .differential.comparison import check_kernel


def select_devices(selector=None):
    """By default, one device of each runtime but simulators, the quickest to compile first."""
    return yk.devices(selector) if selector else [d for d in runtimes() if not d.simulated]


def check_analysis(options, seeds):
    return campaign.fuzz(seeds, options.run_every)


def check_generated_code(options, seeds):
    counts, failures = Counter(), []
    for seed in seeds:
        try:
            counts += check_kernel(seed, select_devices(options.devices), options.variants)
        except Exception:
            failures.append(f"seed {seed} failed:\n{traceback.format_exc(-3)}")
    return counts, failures
