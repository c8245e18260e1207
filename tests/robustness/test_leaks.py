"""Long runs hold no more than short ones."""

import gc
import random
import sys

import pytest

import yokecl as yk
from tests import kernels
from tests.models import hardware
from tests.models.machine import settle
from tests.robustness import jobs, soak
from yokecl.driver import context


def _census(model):
    """What is alive besides idle memory, which the pools bound."""
    settle()
    while gc.collect():  # Some garbage is found only once other garbage has been freed.
        pass
    for each in context._contexts.values():
        each.trim()
    return model.audit.census()


@pytest.mark.skipif(sys.platform != "linux", reason="the figures come from /proc")
def test_the_process_stays_flat_over_fresh_blocks_of_changing_sizes(python):
    script = """
        import sys
        from tests.robustness import soak

        sys.argv[1:] = ["--count", "2000", "--largest", "20000"]
        soak.main()
    """
    printed = python(script, YOKECL_DEVICES="cpu")  # A GPU's figure includes other tests' memory.
    assert printed.splitlines()[-1] == "flat", printed


@pytest.mark.parametrize("platform", [hardware.incoherent_pair, hardware.discrete])
def test_no_memory_object_or_event_outlives_its_launch(machine, platform):
    model, draw = machine(platform()), random.Random(0)
    programs = [yk.Program(kernels.SOURCE, devices=team) for team in soak.teams()]
    for _ in range(100):
        soak.launch(draw.choice(programs), draw, 50_000)
    census = _census(model)
    assert set(census) <= {"Context", "CommandQueue", "Program", "Kernel"}, census
    assert census["Context"] == 1 and census["CommandQueue"] <= 16


def test_contexts_that_failed_are_let_go(machine):
    model = machine(hardware.discrete(), hardware.host_processor())
    program = yk.Program(jobs.SOURCE, devices=[each.replace(weight=1) for each in yk.devices()])

    def census_after(failures):
        for _ in range(failures):
            model.faults.add("kernel", device=model.models[0], aftermath="context")
            assert "dropped" in jobs.out_of_place(program).shares[0].note
        jobs.out_of_place(program)
        return _census(model)

    early, late = census_after(2), census_after(20)
    assert all(late[kind] <= early[kind] for kind in ("Context", "Buffer", "Event")), (early, late)
