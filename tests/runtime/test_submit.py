"""Background launches run in the order of the memory that they touch."""

import asyncio
import threading

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import SOURCE, integers, smooth


@pytest.fixture
def program(cpu):
    return yk.Program(SOURCE, devices=[cpu])


def held(program, values, error=None):
    """Submit a launch that does not end until the returned event is set."""
    gate = threading.Event()

    def wait(done, total):
        gate.wait(20)
        if error:
            raise error

    with yk.progress(wait):
        return program.bump.submit(values.size, values), gate


def test_a_chain_runs_in_order(team):
    kernel = yk.Program(SOURCE, devices=team).smooth
    now, later = integers((60, 70)), np.empty((60, 70), np.int32)
    expected = now.copy()
    for _ in range(10):
        last = kernel.submit((70, 60), now, later, 70, 60)
        now, later, expected = later, now, smooth(expected)
    assert last.result().split
    assert np.array_equal(now, expected)


def test_overlapping_views_and_plain_calls_keep_their_place(program):
    values = np.zeros(1000, np.int32)
    first, gate = held(program, values[:600])
    second = program.evens.submit(250, values[500::2])
    assert not second.done()
    gate.set()
    program.bump(1000, values)
    assert first.done() or first.result()
    assert values.tolist() == [2] * 600 + [0, 1] * 200


def test_an_independent_launch_overtakes(program):
    first, gate = held(program, np.zeros(64, np.int32))
    other = np.zeros(64, np.int32)
    program.bump.submit(64, other).result(10)
    assert (other == 1).all() and not first.done()
    gate.set()


def test_an_error_reaches_the_caller_and_the_dependents(program):
    values, copied = np.zeros(64, np.int32), np.zeros(64, np.int32)
    kept = yk.Resident(copied)
    first, gate = held(program, values, KeyError("broken"))
    second = program.sparse.submit(64, values, copied)
    third = program.sparse.submit(64, copied, kept)
    gate.set()
    assert isinstance(first.exception(), KeyError)
    for future in (second, third):
        with pytest.raises(yk.DeviceError, match="depends on failed: 'broken'"):
            future.result()
    assert not copied.any()
    with pytest.raises(yk.DeviceError, match="set"):
        kept.get()
    kept.set(1)
    program.bump(64, kept)
    assert (kept.get() == 2).all()


def test_a_cancelled_launch_does_not_run_and_fails_its_dependents(program):
    values = np.zeros(64, np.int32)
    _, gate = held(program, values)
    second, third = program.bump.submit(64, values), program.bump.submit(64, values)
    assert second.cancel()
    gate.set()
    with pytest.raises(yk.DeviceError, match="cancelled"):
        third.result()
    assert (values == 1).all()


def test_cancelling_leaves_a_resident_array_as_it_was(program):
    values, kept = np.ones(64, np.int32), yk.Resident(np.full(64, 7, np.int32))
    _, gate = held(program, values)
    assert program.sparse.submit(64, values, kept).cancel()
    gate.set()
    assert (kept.get() == 7).all()


def test_get_waits_for_a_launch_on_the_view(program):
    values, kept = np.zeros(64, np.int32), yk.Resident(np.zeros(64, np.int32))
    program.bump(64, kept)
    _, gate = held(program, values)
    program.sparse.submit(64, values, kept.view())
    threading.Timer(0.05, gate.set).start()
    assert kept.get().tolist() == list(range(64))


def test_wrong_arguments_are_refused_at_once(program):
    with pytest.raises(yk.ArgumentError):
        program.bump.submit(64, np.zeros(64))


def test_a_launch_keeps_its_arrays_alive(program):
    results = [np.zeros(200_000, np.float32) for _ in range(20)]
    futures = [
        program.scale.submit(200_000, np.full(200_000, at, np.float32), result, 2)
        for at, result in enumerate(results)
    ]
    for at, (future, result) in enumerate(zip(futures, results, strict=True)):
        future.result()
        assert (result == 2 * at).all()


def test_thousands_of_launches_on_a_resident_array(program):
    values = yk.Resident(np.zeros(64, np.int32))
    for _ in range(3000):
        program.bump.submit(64, values)
    assert (values.get() == 3000).all()


def test_from_asyncio(program):
    values = np.zeros((4, 1000), np.int32)

    async def main():
        return await asyncio.gather(
            *(asyncio.wrap_future(program.bump.submit(1000, row)) for row in values)
        )

    assert [report.shares[0].work_items for report in asyncio.run(main())] == [1000] * 4
    assert (values == 1).all()
