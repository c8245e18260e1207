"""Prints the share of the corpus that splits."""

import argparse

from . import CASES, DEPENDENT, EVERYDAY
from .plain import assert_same, footprint_of, run_whole, runtimes
from .public import run_on, teams_of, weighted


def print_shares():
    total = split = 0
    for group, cases in EVERYDAY.items():
        obstacles = {case.name: found for case in cases if (found := footprint_of(case).obstacle)}
        print(f"{group}: {len(cases) - len(obstacles)} of {len(cases)} split")
        for name, obstacle in obstacles.items():
            print(f"    {name}, line {obstacle.line}: {obstacle.reason}")
        total, split = total + len(cases), split + len(cases) - len(obstacles)
    print(f"everyday kernels: {split} of {total} split ({split / total:.0%})")
    wrong = sum(bool(footprint_of(case).axes) for case in DEPENDENT)
    print(f"kernels that must not split: {wrong} of {len(DEPENDENT)} split")


def run_everywhere():
    devices = [device for device in runtimes() if not device.simulated]
    for case in (case.unfused() for case in CASES):
        wholes = [run_whole(device, case) for device in devices]
        for device, whole in zip(devices, wholes, strict=True):
            for team in teams_of(device).values():
                assert_same(case, run_on(team, case)[1], whole)
        assert_same(case, run_on(weighted(devices), case)[1], *wholes)
    platforms = ", ".join(device.platform for device in devices)
    print(f"all {len(CASES)} equal the unsplit run on every team of: {platforms}")


parser = argparse.ArgumentParser(prog="python -m tests.corpus", description=__doc__)
parser.add_argument("--run", action="store_true", help="also run each kernel on every runtime")
options = parser.parse_args()
print_shares()
if options.run:
    run_everywhere()
