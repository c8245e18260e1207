"""Streams give each frame's result in order, whatever the source and the consumer do."""

import collections.abc
import itertools
import time
import tracemalloc

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import SOURCE, integers, smooth
from yokecl.driver.context import context_of
from yokecl.runtime import ordering, steps
from yokecl.runtime.execution import Executor

SHAPE = (120, 160)
OUT = (SHAPE, np.int32)


@pytest.fixture(autouse=True, params=["background", "at once", "alternating"])
def manner(request, monkeypatch):
    """Frames this small would always run at once."""

    class Alternating(float):
        turns = itertools.cycle([True, True, False, True, False, False, False])

        def __le__(self, seconds):
            return next(self.turns)

    handovers = {"background": 0, "at once": 10, "alternating": Alternating()}
    monkeypatch.setattr(steps, "_HANDOVER", handovers[request.param])


@pytest.fixture(params=["shared", "staged", "both", "weighted", "default"])
def program(request, cpu):
    staged = cpu.replace(transfer="staged")
    teams = {"shared": [cpu], "staged": [staged], "both": [cpu, staged], "default": None}
    teams["weighted"] = [cpu.replace(weight=1), staged.replace(weight=1)]
    return yk.Program(SOURCE, devices=teams[request.param])


def blur(program):
    return lambda frame, out: program.smooth(SHAPE[::-1], frame, out, *SHAPE[::-1])


def camera(count=None, empty=np.empty):
    """One buffer, refilled for each frame."""
    buffer = empty(SHAPE, np.int32)
    for seed in itertools.islice(itertools.count(), count):
        buffer[:] = integers(SHAPE, seed=seed)
        yield buffer


def expected(count):
    return [smooth(integers(SHAPE, seed=seed)) for seed in range(count)]


@pytest.mark.parametrize("empty", [np.empty, yk.empty], ids=["ordinary", "pinned"])
def test_a_source_may_reuse_its_buffer_and_kept_results_stay(program, empty):
    results = list(yk.stream(blur(program), camera(25, empty), OUT))
    assert all(type(each) is np.ndarray for each in results)
    assert np.array_equal(results, expected(25))


def test_frames_may_be_a_list_of_any_arrays(program):
    frames = [np.asfortranarray(frame) for frame in camera(3)] + [integers(SHAPE, seed=3)]
    assert np.array_equal(list(yk.stream(blur(program), frames, OUT)), expected(4))
    assert frames[-1].flags.writeable


def test_an_intermediate_never_visits_the_host(program):
    middle, step, reports = yk.Resident.empty(*OUT), blur(program), []

    def twice(frame, out):
        reports.append((step(frame, middle), step(middle, out)))

    results = list(yk.stream(twice, camera(12), OUT))
    assert np.array_equal(results, [smooth(each) for each in expected(12)])
    assert np.array_equal(middle.get(), expected(12)[-1])
    for first, second in reports:
        assert first.bytes_copied + second.bytes_copied <= 2.5 * middle.nbytes * (
            1 + any(device.discrete for device in program.devices)
        )


def test_a_step_may_keep_state_and_change_its_tables(program):
    count, table = yk.Resident(np.zeros(SHAPE, np.int32)), np.zeros(50, np.int32)

    def step(frame, out):
        table[:] = np.arange(50) + table[0] + 100
        program.bump(count.size, count)
        program.lookup(count.size, count, table, out)

    results = yk.stream(step, camera(20), OUT)
    assert [set(each.ravel()) for each in results] == [{101 * n} for n in range(1, 21)]


def test_a_step_that_reads_its_output_sees_it_finished(program):
    seen = []

    def step(frame, out):
        blur(program)(frame, out)
        seen.append(out.get())
        out.view()[0, 0] = -1

    assert all(each[0, 0] == -1 for each in yk.stream(step, camera(5), OUT))
    assert np.array_equal(seen, expected(5))


def test_a_step_may_use_submit(program):
    middle = yk.Resident.empty(*OUT)

    def step(frame, out):
        blur(program)(frame, middle)
        with yk.progress(lambda *_: time.sleep(0.002)):
            program.bump.submit(middle.size, middle)
        program.smooth.submit(SHAPE[::-1], middle, out, *SHAPE[::-1])

    results = [each.copy() for each in yk.stream(step, camera(10), OUT)]
    assert np.array_equal(results, [smooth(each + 1) for each in expected(10)])


def test_a_step_may_keep_its_frame_and_its_output_for_later(program):
    earlier = []

    def step(frame, out):
        previous_frame, previous_out = earlier.pop() if earlier else (frame, None)
        blur(program)(previous_frame, out)
        if previous_out is not None:
            assert previous_out.get().any()
        earlier.append((frame, out))

    results = []
    for result in yk.stream(step, camera(8), OUT):
        results.append(result.copy())
        result[:] = 0
    assert np.array_equal(results, expected(1) + expected(7))


def test_a_frame_cannot_be_written(program):
    with pytest.raises(yk.ArgumentError, match="read-only"):
        list(yk.stream(lambda frame, out: program.bump(frame.size, frame), camera(2), OUT))


def test_an_error_in_the_source_comes_after_the_good_frames(program):
    def failing():
        yield from camera(6)
        raise OSError("unplugged")

    results = []
    with pytest.raises(OSError, match="unplugged"):
        for result in yk.stream(blur(program), failing(), OUT):
            results.append(result)
    assert np.array_equal(results, expected(6))


def test_an_endless_source_uses_bounded_memory_and_leaving_cleans_up(program):
    reports, step = [], blur(program)
    results = yk.stream(lambda *arrays: reports.append(step(*arrays)), camera(), OUT)
    tracemalloc.start()
    try:
        for _ in itertools.islice(results, 300):
            del reports[:-4]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    results.close()
    assert peak < 60 * 4 * np.prod(SHAPE)
    assert not ordering.pending


def test_a_wrong_out_is_refused_before_the_first_frame():
    with pytest.raises(yk.ArgumentError, match=r"out must be \(shape, dtype\)"):
        yk.stream(print, [], out=np.zeros(5))


def test_a_sequence_may_fill_one_buffer_for_each_index(program):
    class Video(collections.abc.Sequence):
        buffer = np.empty(SHAPE, np.int32)

        def __len__(self):
            return 12

        def __getitem__(self, index):
            self.buffer[:] = integers(SHAPE, seed=range(12)[index])
            return self.buffer

    assert np.array_equal(list(yk.stream(blur(program), Video(), OUT)), expected(12))


def test_the_frames_before_a_failing_step_are_yielded(program):
    calls, results = itertools.count(), []

    def step(frame, out):
        blur(program)(frame, out)
        if next(calls) == 6:
            raise KeyError("in the step")

    with pytest.raises(KeyError, match="in the step"):
        results.extend(yk.stream(step, camera(), OUT))
    assert np.array_equal(results, expected(6))


def test_reports_add_up_inside_a_step(program):
    middle, step, totals = yk.Resident.empty(*OUT), blur(program), []
    list(yk.stream(lambda a, b: totals.append(step(a, middle) + step(middle, b)), camera(1), OUT))
    assert sum(share.work_items for share in totals[0].shares) == 2 * middle.size


def test_an_output_that_a_later_launch_still_reads_is_yielded_as_a_copy(program):
    previous = [yk.Resident(np.zeros(SHAPE, np.int32))]

    def step(frame, out):
        blur(program)(previous.pop(), out)
        program.bump(out.size, out)
        previous.append(out)

    wanted = np.zeros(SHAPE, np.int32)
    for result in yk.stream(step, camera(40), OUT):
        wanted = smooth(wanted) + 1
        assert np.array_equal(result, wanted)
        result[:] = -1000


@pytest.mark.parametrize("depth", [4, 64])
def test_a_stream_keeps_a_memory_limit(cpu, depth):
    device = cpu.replace(transfer="staged", memory_limit=(65 << 20) + depth)
    scale, pool = yk.Program(SOURCE, devices=[device]).scale, context_of(device).buffers(device)
    for count, size in ((300, 16_000), (150, 1 << 18)):
        frames = list(np.ones((count, size), np.float32))
        step = lambda frame, out: scale(frame.size, frame, out, 2)  # noqa: E731
        for result in yk.stream(step, frames, (size, np.float32), depth=depth):
            assert pool.lent <= device.memory_limit and result[-1] == 2
        assert pool.lent <= device.memory_limit // 32


@pytest.mark.parametrize("manner", ["background"], indirect=True)
def test_a_member_is_not_judged_by_the_frames_that_waited_for_its_compiler(cpu, monkeypatch):
    program, run = yk.Program(SOURCE, devices=[cpu, cpu]), Executor.run
    dealt = []

    def with_made_up_times(self, call, began, watcher, only):
        dealt.append(only)
        seconds = (0.1, 0.001)[only] if dealt.count(only) > 1 else (5, 10)[only]
        return run(self, call, began, watcher, only)._replace(seconds=seconds)

    monkeypatch.setattr(Executor, "run", with_made_up_times)
    results = list(yk.stream(blur(program), camera(30), OUT, depth=2))
    assert np.array_equal(results, expected(30)) and dealt[10:] == [1] * 20
