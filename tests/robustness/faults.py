"""Seeded fault schedules: `python -m tests.robustness.faults --count 1000`.

A seed picks a modelled machine, a team and a job. A run without faults counts the driver calls,
and a second run fails some of them. A seed fixes the schedule, but not how threads interleave.
"""

import argparse
import collections
import math
import random
import sys
import traceback

import pyopencl as cl

import yokecl as yk
from tests.models import hardware
from tests.models.faults import KINDS, Fault
from tests.models.machine import Machine
from tests.robustness import jobs

_MACHINES = (
    (hardware.integrated_pair,),
    (hardware.incoherent_pair,),
    (hardware.odroid_xu4,),
    (hardware.discrete, hardware.host_processor),
    (hardware.discrete, hardware.discrete),
    (hardware.secretly_copying, hardware.host_processor),
)
_CODES = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_OPERATION,
)


def _machine(seed):
    draw = random.Random(f"machine {seed}")
    lazy = draw.choice(["enqueue", "wait"])
    return Machine(*(platform(lazy=lazy) for platform in draw.choice(_MACHINES)))


def _program(seed, job):
    draw = random.Random(f"team {seed}")
    team = draw.sample(yk.devices("all"), draw.choice([1, 2, 2, 2]))
    team += team[: draw.choice([0, 0, 1])]
    if draw.random() < 0.6:
        team = [each.replace(weight=draw.randint(1, 3)) for each in team]
    changes = [{}, {}, {"transfer": "staged"}]
    if job in jobs.SLIDING:
        changes.append({"transfer": "staged", "memory_limit": 60_000})
    return yk.Program(jobs.SOURCE, devices=[each.replace(**draw.choice(changes)) for each in team])


def _schedule(seed, chances, models):
    draw = random.Random(f"faults {seed}")
    possible = [kind for kind in KINDS if chances[kind]]
    for at, kind in enumerate(draw.choices(possible, k=draw.choice([1, 1, 2, 3]))):
        device = draw.choice([None, None, draw.choice(models)]) if at else None
        times = draw.choice([1, 1, 1, 3, math.inf])
        aftermath = draw.choice(["nothing", "queue", "context"])
        after = draw.randrange(chances[kind])
        yield Fault(kind, after, times, device, draw.choice(_CODES), aftermath)


def trial(seed):
    """Raises if anything is wrong. Returns the kinds of fault that struck, and the outcome."""
    job = jobs.JOBS[seed % len(jobs.JOBS)]
    with _machine(seed) as calm:
        outcome = job(_program(seed, job))
        assert not isinstance(outcome, Exception), outcome
    with _machine(seed) as machine:
        program = _program(seed, job)
        machine.faults.planned = list(_schedule(seed, calm.faults.chances, machine.models))
        try:
            outcome = job(program)
            failed, struck = isinstance(outcome, Exception), set(machine.faults.struck)
            if job in jobs.SINGLE_LAUNCHES and not failed:
                _check_notes(outcome, program, struck)
            assert not machine.audit.violations, machine.audit.violations
        except BaseException as error:
            error.add_note(f"seed {seed}: {job.__name__}, {program.devices}")
            error.add_note("\n".join(map(str, machine.faults.planned)))
            raise
        machine.faults.planned = []
        again = job(program)
        assert not isinstance(again, Exception), f"seed {seed}: the next launch fails: {again}"
    return struck, "DeviceError" if failed else "right result"


def _check_notes(report, program, struck):
    """A member of a weighted team that did nothing has been dropped, and its share says so."""
    if all(device.weight for device in program.devices) and report.kernel != "scatter":
        for share in report.shares:
            assert share.work_items or share.note.startswith("dropped: "), report
    assert struck or not any(share.note for share in report.shares), report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    outcomes, kinds, wrong = collections.Counter(), collections.Counter(), []
    for seed in range(options.first, options.first + options.count):
        try:
            struck, outcome = trial(seed)
        except Exception:
            print(f"seed {seed}: {traceback.format_exc()}", flush=True)
            wrong.append(seed)
            continue
        outcomes[outcome if struck else "no fault struck"] += 1
        kinds.update(struck)
    print(f"{options.count} schedules: {dict(outcomes)}")
    print(f"schedules by kind of fault: {dict(kinds.most_common())}")
    print(f"wrong: {wrong or 'none'}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
