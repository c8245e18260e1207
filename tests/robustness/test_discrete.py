"""A GPU with its own memory: pinned blocks, rectangles and relayed copies."""

import gc
import threading

import numpy as np
import pytest

import yokecl as yk
from tests import kernels
from tests.models import hardware
from tests.models.machine import settle
from tests.models.memory import Buffer
from tests.robustness import jobs
from yokecl.driver import api, queue
from yokecl.driver.context import context_of
from yokecl.planning.tuning import Choice
from yokecl.runtime import execution, flight, ordering, steps
from yokecl.runtime.flight import Flight
from yokecl.runtime.tuner import Tuner

_SOURCE = (
    jobs.SOURCE
    + """
kernel void box(global int *grid, int pitch) {
    grid[get_global_id(1) * pitch + get_global_id(0) + 7] += get_global_id(1);
}"""
)


@pytest.fixture
def gpu(machine):
    return machine(hardware.discrete())


@pytest.fixture
def small_blocks(monkeypatch):
    """Copies are relayed from about a megabyte on, which keeps the arrays small."""
    monkeypatch.setattr(queue, "BLOCK", 1 << 20)
    monkeypatch.setattr(execution, "DIRECT", 1 << 20)


def _pinned_bytes(model):
    return sum(each.size for each in model.audit.live(Buffer) if each.pinned)


def test_a_launch_with_little_to_copy_needs_no_pinned_block(gpu):
    src, twice = kernels.integers(1 << 20), yk.Program(_SOURCE).twice
    dst = np.empty_like(src)
    assert any(twice(src.size, src, dst).bytes_copied == 2 * src.nbytes for _ in range(20))
    assert (dst == 2 * src).all()


def test_ordinary_arrays_pass_through_pinned_blocks(gpu):
    src = kernels.integers(3 << 20)
    dst = np.empty_like(src)
    report = yk.Program(_SOURCE).twice(src.size, src, dst)
    assert (dst == 2 * src).all() and report.shares[0].slabs > 1
    assert gpu.copied.total() == 2 * src.nbytes
    assert gpu.copied["pinned"] > gpu.copied["pageable"]  # Only very short slabs go directly.
    assert report.bytes_copied == 2 * gpu.copied["pinned"] + gpu.copied["pageable"]


def test_yokecls_arrays_are_pinned_and_copied_once(gpu):
    src = yk.array(kernels.integers(1 << 20))
    dst = yk.empty_like(src)
    report = yk.Program(_SOURCE).twice(src.size, src, dst)
    assert (dst == 2 * src).all()
    assert report.bytes_copied == gpu.copied["pinned"] == gpu.copied.total() == 2 * src.nbytes


def test_pinned_memory_is_given_back_with_the_last_view_and_reused(gpu):
    pool = context_of(yk.devices()[0]).pinned
    array = yk.zeros(1 << 18, np.int32)
    view, address = array[5:], array.ctypes.data
    del array
    pool.trim()
    assert _pinned_bytes(gpu) >= view.nbytes and not view.any()
    del view
    assert yk.empty(1 << 18, np.int32).ctypes.data == address
    pool.trim()
    gc.collect()
    assert _pinned_bytes(gpu) == pool.lent == 0


def test_memory_that_cannot_be_pinned_is_ordinary(gpu):
    gpu.faults.add("allocate")
    assert not yk.zeros(1 << 20).any() and gpu.faults.struck and _pinned_bytes(gpu) == 0


@pytest.mark.parametrize("allocate", [np.array, yk.array], ids=["ordinary", "pinned"])
@pytest.mark.parametrize(("width", "pitch"), [(3, 20), (300, 1001)], ids=["narrow", "wide"])
def test_a_box_of_an_array_moves_alone(gpu, allocate, width, pitch):
    expected = kernels.integers((400, pitch))
    grid = allocate(expected)
    yk.Program(_SOURCE).box((width, 400), grid, pitch)
    expected[:, 7 : 7 + width] += np.arange(400, dtype=np.int32)[:, None]
    assert (grid == expected).all()
    if width > 100:
        assert gpu.calls["rectangle"] and gpu.copied.total() == 2 * 400 * width * 4


def test_a_launch_that_cannot_split_relays_its_copies(gpu, small_blocks):
    where = np.random.default_rng(0).permutation(1_000_003).astype(np.int32)
    dst = np.zeros_like(where)
    report = yk.Program(_SOURCE).scatter(where.size, where, dst)
    assert (dst[where] == np.arange(where.size)).all()
    assert report.bytes_copied == 2 * gpu.copied["pinned"]
    assert gpu.copied["pageable"] == 32  # The status of one bounds check: cleared, then read.


@pytest.mark.parametrize("shape", [(3000, 401), (3, 400_001)], ids=["short rows", "long rows"])
def test_a_large_box_is_relayed_in_rectangles(gpu, small_blocks, shape):
    (height, pitch), width = shape, shape[1] * 3 // 4
    source = _SOURCE.replace("+= get_global_id(1);", '+= 1; if (pitch < 0) printf("no split");')
    grid, expected = kernels.integers(shape), kernels.integers(shape)
    yk.Program(source).box((width, height), grid, pitch)
    expected[:, 7 : 7 + width] += 1
    assert (grid == expected).all() and gpu.copied["pinned"] > 2 << 20


def test_a_large_resident_array_is_relayed_both_ways(gpu, small_blocks):
    expected = kernels.integers(1_000_003)
    values, bump = yk.Resident(expected), yk.Program(_SOURCE).bump
    copied = [bump(values.size, values).bytes_copied for _ in range(3)]
    assert (values.get() == expected + 3).all() and copied[1:] == [0, 0]
    assert gpu.copied["pinned"] == 2 * expected.nbytes


@pytest.mark.parametrize("kind", ["copy", "transfer"])
@pytest.mark.parametrize("after", [1, 5])
def test_a_relay_that_fails_leaves_nothing_in_flight(machine, small_blocks, kind, after):
    model = machine(hardware.discrete(), hardware.host_processor())
    model.faults.add(kind, after, device=model.models[0])
    where = np.random.default_rng(0).permutation(500_000).astype(np.int32)
    dst = np.zeros_like(where)
    try:
        report = yk.Program(_SOURCE).scatter(where.size, where, dst)
    except yk.DeviceError as error:
        assert error.doubtful == (range(where.size),)
    else:
        assert (dst[where] == np.arange(where.size)).all() and "dropped" in report.shares[0].note
    assert model.faults.struck and model.audit.idle


def test_one_thread_makes_all_the_calls_of_a_gpu_that_is_fed_through_blocks(gpu, monkeypatch):
    callers, launch = set(), api.launch
    monkeypatch.setattr(api, "launch", lambda *a: callers.add(threading.get_ident()) or launch(*a))
    src = kernels.integers(3 << 20)
    dst = np.empty_like(src)
    assert yk.Program(_SOURCE).twice(src.size, src, dst).shares[0].slabs > 1
    assert (dst == 2 * src).all() and callers == {threading.get_ident()}


@pytest.fixture
def flights(monkeypatch):
    """The launches that no thread watches. A model is too slow to have any by itself."""
    started, start = [], Flight.start
    monkeypatch.setattr(steps, "LIGHT", 100)
    monkeypatch.setattr(flight, "LIGHT", 100)
    monkeypatch.setattr(Flight, "start", lambda self: started.append(self) or start(self))
    return started


def test_a_cameras_pinned_buffer_is_uploaded_where_it_lies(gpu, flights):
    report = jobs.camera(yk.Program(_SOURCE))
    assert len(flights) >= 8 and gpu.copied["pinned"] == gpu.copied.total()
    assert report.bytes_copied == gpu.copied.total() // 14


@pytest.mark.parametrize("aftermath", ["nothing", "context"])
@pytest.mark.parametrize("kind", ["enqueue", "copy", "kernel", "transfer", "wait"])
def test_a_stream_of_a_list_goes_on_when_a_flight_fails(machine, flights, kind, aftermath):
    model = machine(hardware.discrete(), hardware.host_processor())
    gpu, twice = model.models[0], yk.Program(_SOURCE, devices=yk.devices()[:1] * 2).twice
    frames = [yk.array(kernels.integers(30_000, seed=seed)) for seed in range(20)]

    def step(frame, out):
        twice(frame.size, frame, out)
        if len(flights) >= 3 and not model.faults.planned:
            model.faults.add(kind, device=gpu, aftermath=aftermath)

    results = list(yk.stream(step, frames, (30_000, np.int32)))
    assert model.faults.struck and np.array_equal(results, 2 * np.array(frames))


@pytest.mark.parametrize("after", range(4, 12))
@pytest.mark.parametrize("kind", ["kernel", "transfer"])
def test_a_flight_is_not_run_again_on_a_buffer_that_was_refilled(gpu, flights, kind, after):
    gpu.faults.add(kind, after, aftermath="context")
    jobs.camera(yk.Program(_SOURCE))
    assert gpu.faults.struck and not ordering.pending


def test_whoever_needs_a_flights_memory_brings_it_to_an_end(gpu, flights):
    program, total = yk.Program(_SOURCE), yk.Resident(np.zeros(1000, np.int32))
    ones = [np.ones(1000, np.int32)] * 30

    def step(frame, out):
        program.twice(1000, frame, out)
        program.accumulate(1000, frame, total)
        calls.append(None)

    calls, copy = [], np.empty(1000, np.int32)
    for number, _ in enumerate(yk.stream(step, ones, (1000, np.int32))):
        if number % 2:
            assert (total.get() == len(calls)).all()
        else:
            program.twice.submit(1000, total, copy).result(timeout=20)
            assert (copy == 2 * len(calls)).all()
    assert flights


def test_resident_steps_on_a_coarse_variant_are_right_up_to_the_border(gpu, monkeypatch):
    monkeypatch.setattr(Tuner, "choose", lambda *_: Choice((0,), special=1))
    smooth, grid = yk.Program(_SOURCE).smooth, kernels.integers((37, 301))
    now, later = yk.Resident(grid), yk.Resident.empty(grid.shape, np.int32)
    smooth((301, 37), now, later, 301, 37)
    (executor,) = smooth._executors.values()
    executor.plan.seat(0).variants.build_variant(1)
    smooth((301, 37), later, now, 301, 37)
    assert executor.plan.seat(0).variants.get_variant(1).variant.lanes > 1
    assert np.array_equal(now.get(), kernels.smooth(kernels.smooth(grid)))


def test_a_trace_has_every_command_of_a_gpu_though_it_reads_their_times_late(gpu, tmp_path):
    bump, values = yk.Program(_SOURCE).bump, np.zeros(1024, np.int32)
    with yk.trace(tmp_path / "outer.json"):
        bump(1024, values)
        with yk.trace(tmp_path / "inner.json"):
            for _ in range(60):
                bump(1024, values)
    for name, launches in (("inner", 60), ("outer", 61)):
        assert (tmp_path / f"{name}.json").read_text().count('"cat":"kernel"') == launches


def test_the_collector_may_close_a_stream_while_a_lock_is_held(gpu, flights, monkeypatch):
    monkeypatch.setattr(Flight, "done", lambda self: False)
    twice, frames = yk.Program(_SOURCE).twice, [np.ones(1024, np.int32)] * 30
    cycle = [yk.stream(lambda frame, out: twice(1024, frame, out), frames, (1024, np.int32))]
    cycle.append(cycle)
    assert all((next(cycle[0]) == 2).all() for _ in range(20)) and ordering.pending
    with ordering._lock:
        del cycle
        gc.collect()
    settle()
    assert flights and not ordering.pending


@pytest.mark.parametrize("after", range(3, 12))
def test_another_gpu_takes_over_a_frame_of_a_reused_buffer(machine, flights, monkeypatch, after):
    monkeypatch.setattr(Flight, "done", lambda self: False)
    model = machine(hardware.discrete(), hardware.discrete(name="Another GPU"))
    model.faults.add("kernel", after, aftermath="context")
    assert not isinstance(jobs.camera(yk.Program(_SOURCE)), Exception) and model.faults.struck
