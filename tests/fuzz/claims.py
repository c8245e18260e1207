"""Each claim of a `Footprint`, set against the accesses that happened."""

import itertools
import random

import numpy as np

from yokecl.compiler.analysis import inference
from yokecl.errors import ArgumentError

from .kernels import ATOMICS, BUFFERS, FETCH, READ, WRITE


def check(trial):
    """Raises `AssertionError` for a false claim. Returns the footprint, or None for a refusal."""
    assert not trial.unit.errors, trial.unit.errors
    try:
        footprint = inference.compute_footprint(
            trial.unit.get_kernel(trial.kernel.name), trial.launch
        )
    except ArgumentError as error:
        assert trial.strays, f"every access was in bounds, yet: {error}"
        return None
    assert bool(footprint.axes) != bool(footprint.obstacle), "needs either axes or an obstacle"
    _check_touch(trial, trial.launch.box, footprint.touch(trial.launch.box))
    for position, merge in footprint.merges.items():
        _check_merge(trial, position, merge)
    for axis in footprint.axes:
        _check_axis(trial, axis, footprint.merges)
    dice = random.Random(trial.kernel.seed)
    alone = [(axis,) for axis in footprint.axes]
    for axes in alone + [footprint.axes] * (len(alone) > 1):
        _check_slabs(trial, footprint, _cut(trial.launch.box, axes, dice))
    return footprint


def conflicts(trial, owner, exempt=()):
    """The accesses that touch a byte which an access with another `owner` writes."""
    kept = ~np.isin(trial.touched.buffer, list(exempt))
    touched, owner = trial.touched.where(kept), owner[kept]
    address = trial.addresses(touched.buffer, touched.start)
    shared, owners = np.unique(np.unique(address << 20 | owner) >> 20, return_counts=True)
    written = np.intersect1d(shared[owners > 1], address[touched.kind != READ])
    return touched.where(np.isin(address, written))


def could_split(trial):
    """Whether some dimension is independent between work-groups, atomics apart."""
    launch, atomics = trial.launch, [BUFFERS.index("bins")]
    groups = (trial.touched.ids[:, : len(launch.size)] - launch.offset) // (launch.local or 1)
    return any(not conflicts(trial, cell, atomics).size.size for cell in groups.T)


def _check_axis(trial, axis, merges):
    launch = trial.launch
    assert axis.granule % (launch.local[axis.dim] if launch.local else 1) == 0, (
        f"{axis} cuts groups"
    )
    cell = (trial.touched.ids[:, axis.dim] - launch.offset[axis.dim]) // axis.granule
    found = conflicts(trial, cell, merges)
    assert not found.size.size, (
        f"{axis} is not independent: byte {found.start[0]} of {BUFFERS[found.buffer[0]]}"
    )


def _check_merge(trial, position, merge):
    kinds = set(trial.touched.kind[trial.touched.buffer == position].tolist())
    is_store = merge.operation in ("store", "clear")
    allowed = {WRITE if is_store else FETCH + 1 + ATOMICS.index(merge.operation)}
    assert kinds <= allowed, f"{BUFFERS[position]} is not touched by {merge} alone"
    others = trial.touched.where(trial.touched.buffer != position)
    mine = trial.touched.where(trial.touched.buffer == position)
    both = np.intersect1d(*(trial.addresses(side.buffer, side.start) for side in (mine, others)))
    assert not both.size, f"{BUFFERS[position]} is merged, but another argument reaches it"


def _cut(box, axes, dice):
    sides = [[side] for side in box]
    for dim, granule in axes:
        inner = box[dim][granule::granule]
        cuts = sorted(dice.sample(inner, min(len(inner), dice.randint(1, 3))))
        ends = [box[dim].start, *cuts, box[dim].stop]
        sides[dim] = list(itertools.starmap(range, itertools.pairwise(ends)))
    return list(itertools.product(*sides))


def _check_slabs(trial, footprint, boxes):
    claimed = []
    for box in boxes:
        touches = footprint.touch(box)
        _check_touch(trial, box, touches)
        writes = [
            trial.addresses(position, _bytes(touches[position].writes))
            for position in range(len(BUFFERS))
            if position not in footprint.merges
        ]
        claimed.append(np.unique(np.concatenate(writes)))
    everything = np.concatenate(claimed)
    assert len(everything) == len(np.unique(everything)), f"the writes of {boxes} overlap"


def _check_touch(trial, box, touches):
    ids = trial.touched.ids
    in_box = np.all([(ids[:, d] >= s.start) & (ids[:, d] < s.stop) for d, s in enumerate(box)], 0)
    for position, name in enumerate(BUFFERS):
        touch, label = touches[position], f"{name} in {box}: {touches[position]}"
        mine = trial.touched.where(in_box & (trial.touched.buffer == position))
        for run in touch.reads + touch.writes:
            inside = run.start >= 0 and run.stop <= trial.places[position].nbytes
            assert inside and run.size > 0, f"{label} leaves the array"
        read, written = mine.start[mine.kind != WRITE], mine.start[mine.kind != READ]
        missed = _without(read, _bytes(touch.reads))
        assert not missed.size, f"{label} misses the read of byte {missed[0]}"
        missed = _without(written, _bytes(touch.writes))
        assert not missed.size, f"{label} misses the write of byte {missed[0]}"
        spared = _without(_bytes(touch.writes), written)
        assert not (touch.sure and spared.size), f"{label} does not write byte {spared[0]}"


def _without(some, others):
    return some[~np.isin(some, others, kind="table")]


def _bytes(region):
    runs = (
        np.add.outer(run.start + run.stride * np.arange(run.count), np.arange(run.size)).ravel()
        for run in region
    )
    return np.concatenate([np.zeros(0, "i8"), *runs])
