"""Failing drivers: a right result, or an error that tells the truth."""

import math
import re

import numpy as np
import pyopencl as cl
import pytest

import yokecl as yk
from tests import kernels
from tests.models import hardware
from tests.models.faults import KINDS
from tests.robustness import faults, jobs
from yokecl.planning.schedule import LONGEST_SLAB
from yokecl.runtime.replay import Replay


def _equal_team(**changes):
    return [device.replace(weight=1, **changes) for device in yk.devices()]


@pytest.mark.parametrize("job", range(len(jobs.JOBS)), ids=[job.__name__ for job in jobs.JOBS])
def test_seeded_schedules_give_no_wrong_result(job):
    trials = [faults.trial(job + turn * len(jobs.JOBS)) for turn in range(6)]
    assert any(struck for struck, _ in trials)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "map"])
def test_a_failed_device_is_dropped_and_the_other_finishes_its_work(machine, kind):
    model = machine(hardware.discrete(), hardware.host_processor())
    model.faults.add(kind, times=math.inf, device=model.models[0])
    program = yk.Program(jobs.SOURCE, devices=_equal_team())
    report = jobs.out_of_place(program)
    assert report.shares[0].work_items == 0 and report.shares[0].note.startswith("dropped: ")
    assert "Discrete GPU [0] was dropped" in report.reason
    model.faults.planned.clear()
    assert jobs.out_of_place(program).split


@pytest.mark.parametrize("transfer", ["shared", "staged"])
def test_the_third_slab_fails_at_enqueue_under_an_in_place_kernel(machine, transfer):
    model = machine(hardware.integrated_pair(max_mem_alloc_size=16384))
    program = yk.Program(jobs.SOURCE, devices=_equal_team(transfer=transfer))
    model.faults.add("enqueue", after=2)
    values = yk.zeros(1 << 15, np.int32)
    report = program.bump(values.size, values)
    assert (values == 1).all()
    assert sorted(share.note[:8] for share in report.shares) == ["", "dropped:"]


def test_with_no_device_left_the_error_says_which_part_is_done(machine):
    model = machine(hardware.host_processor(max_mem_alloc_size=16384))
    model.faults.add("enqueue", after=2)
    values = yk.zeros(1 << 15, np.int32)
    with pytest.raises(yk.DeviceError, match="no device could finish") as caught:
        yk.Program(jobs.SOURCE).bump(values.size, values)
    (done,) = caught.value.done
    assert np.flatnonzero(values).tolist() == list(done) and values.max() == 1
    assert f"done: 0 to {done[-1]}. Possibly done in part: none" in str(caught.value)


def test_an_in_place_slab_that_fails_midway_is_not_run_again(machine):
    model = machine(hardware.integrated_pair())
    model.faults.add("kernel", device=model.models[1])
    error = jobs.in_place(yk.Program(jobs.SOURCE, devices=_equal_team()))
    assert re.search(r"Second \[1\] failed while it changed its input", str(error))
    assert error.doubtful


@pytest.mark.parametrize("lazy", [None, "enqueue", "wait"])
@pytest.mark.parametrize("job", [jobs.in_place, jobs.out_of_place, jobs.reduction, jobs.resident])
def test_out_of_memory_shrinks_the_slabs(machine, lazy, job):
    machine(hardware.discrete(free_memory=30_000, lazy=lazy))
    report = job(yk.Program(jobs.SOURCE))
    assert not isinstance(report, Exception), report
    assert report.shares[0].slabs >= 4 and not report.shares[0].note


@pytest.mark.parametrize("platform", [hardware.host_processor, hardware.discrete])
@pytest.mark.parametrize(
    ("kind", "after"), [("enqueue", 0), ("copy", 0), ("kernel", 0), ("transfer", 1), ("wait", 0)]
)
def test_a_replayed_launch_fails_as_truthfully(machine, monkeypatch, platform, kind, after):
    model, replays, run = machine(platform()), [], Replay.run

    def failing_run(replay, *args):
        replays.append(replay)
        if len(replays) == turn:
            model.faults.add(kind, after, aftermath="nothing")
        return run(replay, *args)

    monkeypatch.setattr(Replay, "run", failing_run)
    program = yk.Program(jobs.SOURCE)
    for turn in (3, 4):
        replays.clear()
        for _ in range(5):
            if len(replays) < turn:
                jobs.repeated(program)
    assert model.faults.struck == [kind] * 2


def test_a_device_with_no_memory_at_all_ends_in_an_error(machine):
    model = machine(hardware.discrete())
    full = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
    model.faults.add("allocate", times=math.inf, code=full)
    error = jobs.in_place(yk.Program(jobs.SOURCE))
    assert "MEM_OBJECT_ALLOCATION_FAILURE" in str(error) and not error.done and not error.doubtful


def test_a_resident_array_that_a_failed_launch_wrote_must_be_set_again(machine):
    model = machine(hardware.discrete())
    bump, values = yk.Program(jobs.SOURCE).bump, yk.Resident(np.zeros(1000, np.int32))
    model.faults.add("kernel", aftermath="context")
    for use in (lambda: bump(1000, values), values.get, lambda: bump(1000, values)):
        with pytest.raises(yk.DeviceError):
            use()
    values.set(5)
    bump(1000, values)
    assert (values.get() == 6).all()


def test_losing_a_resident_input_midway_still_says_which_part_is_done(machine):
    model = machine(hardware.discrete(), hardware.host_processor())
    program, gpu = yk.Program(jobs.SOURCE, devices=_equal_team()), model.models[0]
    ones, sums = yk.Resident(np.zeros(30_000, np.int32)), np.zeros(30_000, np.int32)
    program.bump(ones.size, ones)
    model.faults.add("copy", times=math.inf, device=gpu)
    with pytest.raises(yk.DeviceError, match="resident array") as caught:
        program.accumulate(sums.size, ones, sums)
    assert np.flatnonzero(sums).tolist() == [at for run in caught.value.done for at in run]


def test_the_next_launch_works_after_a_resident_arrays_copy_fails(machine):
    model = machine(hardware.discrete())
    program, values = yk.Program(jobs.SOURCE), yk.Resident(np.zeros(1000, np.int32))
    program.bump(1000, values)
    model.faults.add("transfer", aftermath="context")
    with pytest.raises(yk.DeviceError, match="resident array cannot be read"):
        values.get()
    assert not isinstance(jobs.in_place(program), Exception)


def test_a_resident_array_lost_with_its_context_can_be_set_again(machine):
    model = machine(hardware.secretly_copying())
    program, values = yk.Program(jobs.SOURCE), yk.Resident(np.zeros(1000, np.int32))
    program.bump(1000, values)
    model.faults.add("kernel", aftermath="context")
    assert isinstance(jobs.in_place(program), yk.DeviceError)
    with pytest.raises(yk.DeviceError, match="resident array"):
        values.get()
    values.set(5)
    program.bump(1000, values)
    assert (values.get() == 6).all() and program.bump(1000, values).bytes_copied == 0


@pytest.mark.parametrize("weight", [None, 1])
@pytest.mark.parametrize("size", [4096, 1 << 16])
def test_slabs_stay_far_below_a_watchdogs_two_seconds(machine, weight, size):
    model = machine(hardware.discrete(seconds_per_item=4 / size))
    model.keep_time()
    bump = yk.Program(kernels.SOURCE, devices=yk.devices()[0].replace(weight=weight)).bump
    values = np.zeros(size, np.int32)
    bump(size, values)
    if size <= 4096:  # With nothing known yet, so small a launch is taken to be short.
        model.clock.longest = 0
    bump(size, values)
    least = 1024 * model.models[0].seconds_per_item
    assert (values == 2).all() and model.clock.longest <= max(4 * LONGEST_SLAB, least)
