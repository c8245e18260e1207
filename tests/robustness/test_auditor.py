"""The auditor catches each misuse, and finds none in yokecl."""

import gc
import re
from pathlib import Path

import numpy as np
import pytest

import yokecl as yk
from tests import kernels
from tests.models import hardware
from tests.models.memory import JUNK
from tests.robustness import jobs
from tests.robustness.by_hand import ByHand
from yokecl.driver import api, host

_MISUSES = {}


def breaks(rule):
    return lambda misuse: _MISUSES.setdefault(rule, misuse)


@breaks("host-pointer objects overlap")
def _(hand, values):
    return hand.wrap(values[:512], api.READ_ONLY), hand.wrap(values[256:], api.READ_ONLY)


@breaks("a sub-buffer is misaligned")
def _(hand, values):
    hand.buffer().get_sub_region(64, 128)


@breaks("overlapping sub-buffers are used with a writer")
def _(hand, values):
    parent = hand.buffer()
    hand.together(parent.get_sub_region(0, 256), parent.get_sub_region(128, 256))


@breaks("a buffer and its sub-buffer are used with a writer")
def _(hand, values):
    parent = hand.buffer()
    hand.together(parent, parent.get_sub_region(1024, 256))


@breaks("an object is changed while another queue uses it")
def _(hand, values):
    hand.together(*[hand.buffer()] * 2)


@breaks("a command uses a mapped object")
def _(hand, values):
    buffer = hand.buffer()
    mapped = api.map_buffer(hand.queues[0], buffer, api.MAP_READ, 2048, 16, np.uint8)
    hand.together(buffer)
    return mapped


@breaks("results are taken without a map or a read")
def _(hand, values):
    hand.together(hand.wrap(values))


@breaks("a read-only object is written")
def _(hand, values):
    hand.together(api.Buffer(hand.context, api.READ_ONLY, 4096))


@breaks("a kernel writes outside its buffer")
def _(hand, values):
    hand.together(hand.buffer(4))


@breaks("a buffer outlives its memory")
def _(hand, values):
    doomed = np.zeros(1 << 16, np.uint8)
    buffer = hand.wrap(host.view(host.address_of(doomed), doomed.nbytes))
    del doomed
    return buffer


@breaks("an allocation is too large")
def _(hand, values):
    hand.buffer(hand.machine.models[0].max_mem_alloc_size + 1)


@breaks("memory_limit is exceeded")
def _(hand, values):
    hand.machine.audit.memory_limit = 6000
    return hand.buffer(), hand.buffer()


@pytest.mark.parametrize("rule", _MISUSES)
def test_a_misuse_is_caught(machine, rule):
    model = machine(hardware.integrated_pair())
    with model.audit.apart() as found:
        try:
            _MISUSES[rule](ByHand(model, kernels.SOURCE, "bump"), yk.zeros(1024, np.int32))
        except api.Error as error:
            assert rule in str(error)
    assert set(found) == {rule}


def test_new_buffers_hold_junk_and_a_copy_lands_only_when_waited_for(machine):
    hand = ByHand(machine(hardware.integrated_pair()), kernels.SOURCE, "bump")
    values = np.zeros(64, np.uint8)
    event = api.read_buffer(hand.queues[0], hand.buffer(), values, 0, None, False)
    hand.queues[0].flush()
    assert not values.any()
    event.wait()
    assert (values == JUNK).all()


def test_every_entry_point_has_a_model(machine):
    bound = re.findall(r"^(\w+): Any = ", Path(api.__file__).read_text(), re.M)
    assert set(bound) - set(machine(hardware.discrete()).entry_points()) == {"LocalMemory"}


_TEAMS = {
    "shared": ([hardware.integrated_pair], {}),
    "staged": ([hardware.integrated_pair], {"transfer": "staged"}),
    "incoherent": ([hardware.incoherent_pair], {}),
    "importing": ([hardware.odroid_xu4], {}),
    "two platforms": ([hardware.integrated_pair, hardware.host_processor], {}),
    "discrete and CPU": ([hardware.discrete, hardware.host_processor], {}),
    "forced to share": ([hardware.secretly_copying, hardware.discrete], {"transfer": "shared"}),
}


@pytest.mark.parametrize("weighted", [True, False], ids=["weighted", "measured"])
@pytest.mark.parametrize(("platforms", "changes"), _TEAMS.values(), ids=_TEAMS)
def test_every_kind_of_launch_keeps_the_rules(machine, platforms, changes, weighted):
    model = machine(*(platform() for platform in platforms))
    team = [
        device.replace(weight=1 + at % 2 if weighted else None, **changes)
        for at, device in enumerate(yk.devices("all"))
    ]
    program = yk.Program(jobs.SOURCE, devices=team)
    for job in jobs.JOBS:
        outcome = job(program)
        assert not isinstance(outcome, Exception), outcome
        assert outcome.split or not weighted or job is jobs.unsplit, outcome
        assert not model.audit.violations, job.__name__
    gc.collect()
    assert not model.wrapped()


@pytest.mark.parametrize("job", jobs.SLIDING)
def test_memory_limit_is_kept(machine, job):
    model = machine(hardware.discrete())
    model.audit.memory_limit = 50_000
    outcome = job(yk.Program(jobs.SOURCE, devices=yk.devices()[0].replace(memory_limit=50_000)))
    assert outcome.shares[0].slabs > 1 and not model.audit.violations


def test_the_largest_allocation_is_kept(machine):
    model = machine(hardware.integrated_pair(max_mem_alloc_size=40_000))
    for transfer in ("shared", "staged"):
        team = [device.replace(transfer=transfer, weight=1) for device in yk.devices()]
        for job in jobs.SLIDING:
            assert not isinstance(job(yk.Program(jobs.SOURCE, devices=team)), Exception)
    assert not model.audit.violations
