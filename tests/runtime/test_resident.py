"""Resident arrays stay with the devices, and only halos move."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yokecl as yk
from tests.kernels import SOURCE, integers, smooth
from yokecl.runtime.replay import Replay


def diffuse(team, grid, steps):
    height, width = grid.shape
    kernel = yk.Program(SOURCE, devices=team).smooth
    now, later = yk.Resident(grid), yk.Resident.empty(grid.shape, grid.dtype)
    reports = []
    for _ in range(steps):
        reports.append(kernel((width, height), now, later, width, height))
        now, later, grid = later, now, smooth(grid)
    assert np.array_equal(now.get(), grid)
    return reports


def test_steps_give_the_right_result(team):
    assert all(report.split for report in diffuse(team, integers((101, 203)), 6))


def test_without_weights_too(cpu):
    diffuse([cpu, cpu.replace(transfer="staged")], integers((400, 300)), 60)
    diffuse(None, integers((400, 300)), 6)


@pytest.mark.parametrize("height", [100, 1000])
def test_two_staged_devices_exchange_only_halos(cpu, height):
    team = [cpu.replace(transfer="staged", weight=1)] * 2
    reports = diffuse(team, integers((height, 256)), 5)
    assert [report.bytes_copied for report in reports[1:]] == [4 * 256 * 4] * 4


def test_shared_devices_exchange_nothing(cpu):
    reports = diffuse([cpu.replace(weight=2), cpu.replace(weight=1)], integers((99, 201)), 4)
    assert [report.bytes_copied for report in reports[1:]] == [0] * 3


def test_what_does_not_fit_spills_to_the_host(cpu):
    small = cpu.replace(transfer="staged", memory_limit=200_000)
    grid = integers((200, 200))
    assert all(report.bytes_copied >= grid.nbytes for report in diffuse([small], grid, 4))


def test_get_is_independent_and_set_replaces(runtime):
    bump = yk.Program(SOURCE, devices=[runtime]).bump
    start = np.zeros(100, np.int32)
    values = yk.Resident(start)
    bump(100, values)
    first = values.get()
    bump(100, values)
    assert not start.any() and (first == 1).all()
    values.set(10)
    bump(50, values)
    assert np.asarray(values).tolist() == [11] * 50 + [10] * 50
    for wrong in (np.zeros(3, np.int32), 0.5, 2**40):
        with pytest.raises(yk.ArgumentError, match="cannot set"):
            values.set(wrong)
    assert pickle.loads(pickle.dumps(values)).get()[0] == 11


def test_a_view_is_the_array_itself_and_blocks_launches(runtime):
    bump = yk.Program(SOURCE, devices=[runtime]).bump
    values = yk.Resident(np.zeros(100, np.int32))
    bump(100, values)
    part = values.view()[:10]
    part += 5
    assert values.get()[0] == 6
    with pytest.raises(yk.ArgumentError, match="view"):
        bump(100, values)
    del part
    report = bump(100, values)
    assert values.get().tolist() == [7] * 10 + [2] * 90
    assert report.bytes_copied == 0 or runtime.discrete


def test_a_view_outlives_its_resident(runtime):
    values = yk.Resident(np.zeros(100_000, np.int32))
    bump = yk.Program(SOURCE, devices=[runtime]).bump
    bump(100_000, values)
    view = values.view()
    del values
    bump(100_000, yk.Resident(np.full(100_000, 9, np.int32)))
    assert (view == 1).all()


SIDE = 48
ACTIONS = ["smooth", "transpose", "evens", "half", "histogram", "set", "view", "get", "sparse"]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 4), st.booleans()), max_size=12))
def test_any_sequence_on_any_teams_matches_ordinary_arrays(cpu, actions):
    staged = cpu.replace(transfer="staged", weight=1)
    shared = cpu.replace(weight=2)
    teams = [[cpu], [staged], [shared, shared], [staged, shared, staged]]
    teams.append([staged.replace(memory_limit=16_000), staged])
    arrays = [integers((SIDE, SIDE), seed=seed) for seed in (0, 1)]
    residents = [yk.Resident(each) for each in arrays]
    for action, team, flip in actions:
        for program, (a, b) in (
            (yk.Program(SOURCE, devices=[cpu]), arrays[:: 1 - 2 * flip]),
            (yk.Program(SOURCE, devices=teams[team]), residents[:: 1 - 2 * flip]),
        ):
            plain = isinstance(a, np.ndarray)
            if action in ("smooth", "transpose"):
                program[action]((SIDE, SIDE), a, b, SIDE, SIDE)
            elif action in ("histogram", "sparse"):
                program[action](a.size, a, b)
            elif action == "evens":
                program.evens(a.size, a)
            elif action == "half":
                program.bump(1000, a, global_offset=300 * team)
            elif action == "set":
                a.fill(team) if plain else a.set(team)
            elif action == "view":
                (a if plain else a.view())[team] = 7
            elif not plain:
                a.get()
    for plain, resident in zip(arrays, residents, strict=True):
        assert np.array_equal(resident.get(), plain)


def test_set_on_one_thread_does_not_make_another_thread_s_launch_fail(runtime):
    kernel, shape = yk.Program(SOURCE, devices=[runtime]).smooth, (300, 400)
    kept, result = yk.Resident(np.zeros(shape, np.int32)), np.empty(shape, np.int32)
    with ThreadPoolExecutor(1) as other:
        setting = other.submit(lambda: [kept.set(value) for value in range(300)])
        while not setting.done():
            kernel(shape[::-1], kept, result, *shape[::-1])
            assert (result == result[0, 0]).all()
        setting.result()


@pytest.mark.parametrize("transfer", ["shared", "staged"])
def test_replayed_steps_follow_what_is_done_between_them(runtime, transfer, monkeypatch):
    replayed, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda *args: replayed.append(None) or run(*args))
    device = runtime.replace(transfer=transfer if runtime.kind == "cpu" else "staged")
    bump, values = yk.Program(SOURCE, devices=[device]).bump, yk.Resident(np.zeros(999, np.int32))
    elsewhere = yk.Program(SOURCE, devices=[device.replace(transfer="staged", weight=1)] * 2).bump
    assert sum(bump(999, values).bytes_copied for _ in range(100)) <= 2 * values.nbytes
    assert replayed and (values.get() == 100).all()
    for change, expected in [
        (lambda: values.set(7), 7),
        (lambda: values.view().fill(20), 20),
        (lambda: elsewhere(999, values), 26),
    ]:
        change()
        for _ in range(5):
            bump(999, values)
        assert (values.get() == expected + 5).all()
    view = values.view()
    with pytest.raises(yk.ArgumentError, match="view"):
        bump(999, values)
    assert (view == 31).all()
