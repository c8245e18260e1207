"""Slabs cover a launch once, and unequal devices finish together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.planning.simulation import efficiencies, simulate
from yokecl.planning.schedule import LONGEST_SLAB, Member, Schedule, shares


def units_of(slabs):
    return sorted(unit for slab in slabs for unit in slab)


@given(
    st.lists(st.floats(1e-6, 1e-2), min_size=1, max_size=300),
    st.lists(st.floats(0.01, 50), min_size=1, max_size=5),
    st.booleans(),
    st.integers(0, 3),
)
def test_each_unit_is_handed_out_once(cost, speeds, known, seam):
    _, members = simulate(np.array(cost), speeds, known=known, seam=seam)
    assert units_of(slab for member in members for slab in member.done) == list(range(len(cost)))


@given(st.integers(1, 10_000), st.lists(st.floats(0.01, 100), min_size=1, max_size=6))
def test_weights_share_out_all_units_in_proportion(units, weights):
    dealt = shares([range(units)], weights)
    assert [unit for slabs in dealt for slab in slabs for unit in slab] == list(range(units))
    for slabs, weight in zip(dealt, weights, strict=True):
        assert len(units_of(slabs)) == pytest.approx(
            units * weight / sum(weights), abs=len(weights)
        )
        assert slabs or units < len(weights)


def test_simulated_devices_come_close_to_their_combined_speed():
    results = efficiencies()
    assert min(results.values()) > 0.95
    assert np.mean(list(results.values())) > 0.98


def test_a_device_too_slow_to_help_takes_nothing():
    _, (fast, slow) = simulate(np.full(100, 1e-4), [1, 1e-3], known=True)
    assert len(units_of(fast.done)) >= 99
    assert len(slow.done) <= 1


def test_slabs_stay_far_below_a_watchdog():
    _, (member,) = simulate(np.full(100_000, 1e-3), [1])
    assert max(map(len, member.done)) * 1e-3 <= 1.3 * LONGEST_SLAB


def test_a_slab_keeps_a_seam_away_from_its_neighbour():
    one, other = Member(1, 100, rate=1e6), Member(1, 100, rate=1e6)
    one.todo, other.todo = [range(50)], [range(50, 100)]
    schedule = Schedule([one, other], fixed=True, seam=2)
    assert schedule.take(one, 0) == range(50)
    assert schedule.take(other, 0) == range(52, 100)
    assert other.todo == [range(50, 52)]
