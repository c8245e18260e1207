"""Two devices that share memory and write back whole cache lines."""

import math
import random
import threading

import numpy as np
import pytest

import yokecl as yk
from tests.models import hardware
from tests.robustness.by_hand import ByHand

pytestmark = pytest.mark.filterwarnings("ignore:.*the launch is 1-D")

_TYPES = {"uchar": np.uint8, "short": np.int16, "int": np.int32, "ulong": np.uint64}
_TEMPLATE = """
kernel void bump_TYPE(global TYPE *values) {
    values[get_global_id(1) * get_global_size(0) + get_global_id(0)] += 1;
}"""
_SOURCE = "".join(_TEMPLATE.replace("TYPE", name) for name in _TYPES)
_MARGIN = 4096


def _cases():
    yield "uchar", (7, 1001), 0
    yield "uchar", (7, 1001), 16
    draw = random.Random(0)
    for _ in range(30):
        name = draw.choice(list(_TYPES))
        shape = draw.choice([(draw.randint(2, 40), draw.randint(1, 900)), (draw.randint(2, 9000),)])
        yield name, shape, draw.randrange(512) * np.dtype(_TYPES[name]).itemsize


def _placed(name, shape, skew):
    """An array of zeros at that distance from a page, and the bytes at its two sides."""
    nbytes = math.prod(shape) * np.dtype(_TYPES[name]).itemsize
    arena, start = yk.zeros(nbytes + skew + 2 * _MARGIN, np.uint8), _MARGIN + skew
    values = arena[start : start + nbytes].view(_TYPES[name]).reshape(shape)
    return values, (arena[:start], arena[start + nbytes :])


def _host_counts_beside(model, neighbours):
    """Has the host raise the neighbours while each kernel runs. The list grows by one each time."""
    raises, lock, dwell = [], threading.Lock(), model.during_kernel

    def during_kernel(device):
        with lock:
            raises.append(device)
            for side in neighbours:
                side += 1
        dwell(device)

    model.during_kernel = during_kernel
    return raises


def test_a_naive_split_corrupts_wherever_it_cuts_a_line(machine):
    model = machine(hardware.incoherent_pair())
    corrupted = 0
    for name, shape, skew in _cases():
        values, _ = _placed(name, shape, skew)
        halves = [half.reshape(-1) for half in np.array_split(values, 2)]
        hand = ByHand(model, _SOURCE, f"bump_{name}")
        buffers = [hand.wrap(half) for half in halves]
        with model.audit.apart() as found:
            hand.together(*buffers, sizes=[half.size for half in halves])
        for buffer in buffers:
            hand.publish(buffer)
            buffer.release()
        cuts_a_line = halves[1].ctypes.data % 64 != 0
        assert (values != 1).any() == cuts_a_line == ("two devices write one cache line" in found)
        corrupted += cuts_a_line
    assert corrupted > 20


def test_a_naive_wrap_undoes_what_the_host_writes_beside_the_array(machine):
    model = machine(hardware.incoherent_pair())
    values, neighbours = _placed("uchar", (1001,), 16)
    _host_counts_beside(model, neighbours)
    hand = ByHand(model, _SOURCE, "bump_uchar")
    buffer = hand.wrap(values)
    hand.together(buffer, sizes=[values.size])
    hand.publish(buffer)
    assert neighbours[0][-1] == neighbours[1][0] == 0 and neighbours[0][0] == 1


@pytest.mark.parametrize("platform", [hardware.incoherent_pair, hardware.odroid_xu4])
@pytest.mark.parametrize("staged", [False, True], ids=["shared", "one staged"])
def test_yokecl_corrupts_neither_the_array_nor_its_neighbours(machine, platform, staged):
    model = machine(platform())
    dwell, draw = model.during_kernel, random.Random(1)
    for name, shape, skew in _cases():
        values, neighbours = _placed(name, shape, skew)
        model.during_kernel = dwell
        raises = _host_counts_beside(model, neighbours)
        team = [device.replace(weight=draw.randint(1, 3)) for device in yk.devices()]
        team[1] = team[1].replace(transfer="staged" if staged else None)
        report = yk.Program(_SOURCE, devices=team)[f"bump_{name}"](shape[::-1], values)
        case = (name, shape, skew)
        assert report.split and (values == 1).all(), case
        assert all((side == len(raises) % 256).all() for side in neighbours), case
        assert not model.audit.violations, case
    assert model.audit.overlaps, "the devices never ran at the same time, so nothing was shown"


def test_the_rest_of_a_mapped_file_is_a_neighbour_too(machine, tmp_path):
    model = machine(hardware.incoherent_pair())
    mapped = yk.memmap(tmp_path / "rows.npy", (40, 1001), np.uint8)
    inside, neighbours = mapped[1:-1], (mapped[0], mapped[-1])
    raises = _host_counts_beside(model, neighbours)
    yk.Program(_SOURCE, devices="0").bump_uchar((1001, 38), inside)
    assert (inside == 1).all() and all((side == len(raises)).all() for side in neighbours)


def test_only_the_ends_of_an_unaligned_array_are_copied(machine):
    machine(hardware.incoherent_pair())
    values, _ = _placed("int", (300, 1001), 20)
    team = [device.replace(weight=1) for device in yk.devices()]
    report = yk.Program(_SOURCE, devices=team).bump_int((1001, 300), values)
    assert (values == 1).all() and 0 < report.bytes_copied < values.nbytes / 20


def test_a_resident_array_is_cut_as_safely(machine):
    machine(hardware.incoherent_pair())
    bump = yk.Program(_SOURCE, devices=[each.replace(weight=1) for each in yk.devices()]).bump_uchar
    values = yk.Resident(np.zeros((7, 1001), np.uint8))
    assert all(bump((1001, 7), values).split for _ in range(10))
    assert (values.get() == 10).all()


def test_two_threads_may_change_adjacent_views_of_one_array(machine):
    model = machine(hardware.incoherent_pair())
    values, _ = _placed("uchar", (2, 1001), 0)
    bumps = [yk.Program(_SOURCE, devices=device).bump_uchar for device in yk.devices()]
    pairs = list(zip(bumps, values, strict=True))
    for future in [bump.submit(1001, row) for _ in range(20) for bump, row in pairs]:
        future.result()
    assert (values == 20).all() and model.audit.overlaps
