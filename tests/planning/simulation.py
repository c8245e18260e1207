"""A model of devices at work on a schedule, in simulated time."""

import heapq
import itertools

import numpy as np

from yokecl.planning.schedule import Member, Schedule, shares


def simulate(cost, speeds, *, overhead=1e-4, slows=None, known=False, seam=0):
    """Run units of the given costs on devices of the given speeds (cost per second).

    `slows` is (device, time, factor). Returns the finishing time and the members.
    """
    total = np.concatenate([[0], np.cumsum(cost)])
    rates = [speed * len(cost) / total[-1] * known for speed in speeds]
    members = [Member(1, len(cost), rate=rate) for rate in rates]
    for member, todo in zip(
        members, shares([range(len(cost))], rates if known else [1] * len(speeds)), strict=True
    ):
        member.todo = todo
    schedule = Schedule(members, fixed=False, seam=seam)
    order, events, now = itertools.count(), [], 0.0

    def start(at):
        slab = schedule.take(members[at], now)
        if slab is None:
            return
        end = now + overhead + (total[slab.stop] - total[slab.start]) / speeds[at]
        if slows and slows[0] == at and end > slows[1]:
            turn = max(now + overhead, slows[1])
            end = turn + (end - turn) * slows[2] if end > turn else end
        heapq.heappush(events, (end, next(order), at, slab))

    for at in range(len(members)):
        start(at)
    while events:
        now, _, at, slab = heapq.heappop(events)
        schedule.finish(members[at], slab, now)
        for idle in [at] + [other for other in range(len(members)) if other != at]:
            if not members[idle].flying:
                start(idle)
    assert not schedule.left()
    return now, members


def ideal(cost, speeds, slows=None):
    """The finishing time if work could be shared out perfectly and for free."""
    work, together = np.sum(cost), sum(speeds)
    if not slows or work / together <= slows[1]:
        return work / together
    later = together - speeds[slows[0]] * (1 - 1 / slows[2])
    return slows[1] + (work - together * slows[1]) / later


def workloads(units=16384):
    """Costs that sum to 1: even, a Mandelbrot-like hump, a ramp and a cliff."""
    x = np.linspace(0, 1, units)
    shapes = {
        "even": np.ones(units),
        "hump": 0.02 + np.exp(-(((x - 0.5) / 0.15) ** 2)),
        "ramp": x + 0.01,
        "cliff": np.where(x > 0.7, 30.0, 1.0),
    }
    return {name: cost / cost.sum() for name, cost in shapes.items()}


def efficiencies():
    """For each case, ideal time over simulated time, for a launch that ideally takes a second."""
    results = {}
    for ratio, (name, cost), slow, known in itertools.product(
        [(4, 2), (2, 4), (50, 1), (1, 50)], workloads().items(), [None, 0, 1], [False, True]
    ):
        speeds = [each / sum(ratio) for each in ratio]
        slows = None if slow is None else (slow, 0.4, 4)
        seconds, _ = simulate(cost, speeds, slows=slows, known=known)
        results[ratio, name, slow, known] = ideal(cost, speeds, slows) / seconds
    return results
