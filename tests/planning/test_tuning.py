"""The tuner finds the fastest way from launch times alone; resident splits move when it pays."""

import collections
import json

import pytest

from yokecl.planning import residency
from yokecl.planning.tuning import Choice, Experience, Options

OPTIONS = Options((0, 1), free_members=True, free_shape=True, specialisable=frozenset({0, 1}))


def launches(experience, seconds_of, count, ready=lambda choice: True):
    chosen = []
    for _ in range(count):
        choice = experience.choose(Choice((0, 1)), OPTIONS, 1000, ready)
        seconds = seconds_of(choice)
        rates = {member: 1000 / seconds / len(choice.members) for member in choice.members}
        experience.record(choice, 1000, seconds, rates)
        experience.spent += seconds
        chosen.append(choice)
    return chosen


def model(choice):
    team = {(0, 1): 0.05, (0,): 0.03, (1,): 0.09}[choice.members]
    return team * (1, 0.6, 0.4)[choice.special] * (1 + choice.shape)


def test_it_settles_on_the_fastest_choice():
    late = launches(Experience(), model, 500)[-200:]
    assert collections.Counter(late).most_common(1)[0][0] == Choice((0,), 2, 0)
    assert sum(map(model, late)) <= 1.05 * 200 * model(Choice((0,), 2, 0))


def test_what_is_saved_gives_the_best_choice_at_once():
    first = Experience()
    launches(first, model, 300)
    later = Experience(json.loads(json.dumps(first.saved())))
    assert launches(later, model, 1) == [Choice((0,), 2, 0)]


def test_it_never_picks_what_is_not_compiled():
    chosen = launches(Experience(), model, 60, lambda choice: not choice.special)
    assert not any(choice.special for choice in chosen)


def test_it_finds_a_member_that_wins_only_with_its_variant():
    def seconds(choice):
        return {(0,): 0.045, (0, 1): 0.07, (1,): (0.16, 0.03, 0.05)[choice.special]}[choice.members]

    late = launches(Experience(), seconds, 100)[-20:]
    assert collections.Counter(c[:2] for c in late).most_common(1)[0][0] == ((1,), 1)


@pytest.mark.parametrize("variant_gain", [1, 100])
def test_it_tries_alone_a_member_that_a_team_holds_back(variant_gain):
    experience, options = Experience(), OPTIONS._replace(specialisable=frozenset({1}))
    for _ in range(150):
        choice = experience.choose(Choice((0, 1)), options, 1000, lambda choice: True)
        gain = variant_gain if choice.special else 1
        seconds = {(0,): 0.015, (0, 1): 0.016, (1,): 0.005 * variant_gain / gain}[choice.members]
        shares = {0: 0.95, 1: 0.05 * gain / variant_gain}
        rates = {
            member: 1000 / seconds * (shares[member] if len(choice.members) > 1 else 1)
            for member in choice.members
        }
        experience.record(choice, 1000, seconds, rates)
        experience.spent += seconds
    assert min(experience.samples, key=experience.score).members == (1,)


def test_the_member_that_does_most_is_tried_alone_before_any_variant():
    experience = Experience()
    experience.spent = 1.0
    for _ in range(2):
        experience.record(Choice((0, 1)), 1000, 0.015, {0: 1e4, 1: 6e5})
    assert experience.choose(Choice((0, 1)), OPTIONS, 1000, lambda choice: True).members == (1,)


def test_a_better_shape_does_not_bring_back_the_clear_losers():
    def seconds(choice):
        return model(choice._replace(shape=0)) * (1, 0.95)[choice.shape]

    chosen = launches(Experience(), seconds, 400)
    assert collections.Counter(chosen).most_common(1)[0][0] == Choice((0,), 2, 1)
    assert {c.members for c in chosen if c.shape} == {(0,)}


def test_it_follows_a_change_in_the_machine():
    experience = Experience()
    launches(experience, model, 300)
    late = launches(experience, lambda c: model(c) * (20 if 0 in c.members else 1), 100)[-20:]
    assert collections.Counter(c.members for c in late).most_common(1)[0][0] == (1,)


def test_an_unlucky_loser_takes_the_lead_as_soon_as_it_wins_a_retry():
    experience, only = Experience(), OPTIONS._replace(specialisable=frozenset())
    for members, seconds in {(0,): 0.02, (1,): 0.04, (0, 1): 0.05}.items():
        for _ in range(4):
            experience.record(Choice(members), 1000, seconds, {})
    experience.record(Choice((1,)), 1000, 0.01, {0: 1e3, 1: 1e5})
    assert experience.choose(Choice((0, 1)), only, 1000, lambda choice: True) == Choice((1,))


def test_a_member_with_a_poor_rate_is_tried_alone_only_if_the_trial_can_be_stopped():
    def tried(**changes):
        experience, chosen = Experience(), set()
        options = OPTIONS._replace(specialisable=frozenset(), **changes)
        experience.record(Choice((0, 1)), 1000, 0.06, {0: 1e5, 1: 10})
        for _ in range(50):
            chosen.add(choice := experience.choose(Choice((0, 1)), options, 1000, bool))
            experience.record(choice, 1000, 0.01 * len(choice.members), {})
            experience.spent += 0.01
        return {choice.members for choice in chosen}

    assert (1,) in tried() and (1,) not in tried(splittable=False)


def test_a_team_is_not_tried_if_its_members_alone_show_that_it_cannot_win():
    experience, options = Experience(), OPTIONS._replace(specialisable=frozenset())
    for member, seconds in [(0, 0.002), (1, 0.06)] * 3:
        experience.record(Choice((member,)), 1000, seconds, {member: 1000 / seconds})
    assert experience.choose(Choice((1,)), options, 1000, bool) == Choice((0,))


def test_fixed_shares_are_kept_only_where_they_win():
    for gain, steady in ((0.7, True), (1.4, False)):

        def seconds(choice, gain=gain):
            return 0.02 * gain**choice.steady if len(choice.members) > 1 else 0.035

        late = launches(Experience(), seconds, 300)[-50:]
        winner = collections.Counter(late).most_common(1)[0][0]
        assert (winner.members, winner.steady) == ((0, 1), steady)


def steps(speeds, count, overhead=0.0, nbytes=1 << 20):
    split = residency.Split((0.5, 0.5))
    for _ in range(count):
        if max(split.weights) < 1:
            busy = [share / speed for share, speed in zip(split.weights, speeds, strict=True)]
            split = residency.observed(split, busy, max(busy) + overhead, nbytes)
    return split.weights


def test_a_resident_split_moves_toward_the_faster_device():
    assert steps([300, 100], 40) == pytest.approx((0.75, 0.25))


def test_a_resident_split_stays_if_the_gain_is_small_or_the_move_dear():
    assert steps([105, 100], 200) == (0.5, 0.5)
    assert steps([300, 100], 40, nbytes=100 << 30) == (0.5, 0.5)


def test_short_steps_gather_on_one_device():
    assert steps([30_000, 20_000], 60, overhead=2e-4) == (1.0, 0.0)
