"""Threads share kernels, and none stalls behind another's device."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import yokecl as yk
from tests import kernels
from tests.models import hardware


def _eight_threads(team, turns):
    """Each has its own factor and outputs; all read one input and raise one counter array."""
    program = yk.Program(kernels.SOURCE, devices=team)
    src, counts = kernels.integers(20_001).astype(np.float32), np.zeros(6144, np.int32)
    everyone = threading.Barrier(8)

    def work(number):
        everyone.wait()
        for turn in range(turns):
            part = src[number * (turn % 3) :][:19_968]
            dst = np.empty_like(part)
            program.scale(part.size, part, dst, number)
            assert (dst == part * number).all()
            program.bump(counts.size, counts)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (counts == 8 * turns).all()


def test_eight_threads_share_one_kernel(team):
    _eight_threads(team, 9)


def test_eight_threads_share_one_kernel_while_it_is_tuned():
    _eight_threads(None, 100)


@pytest.mark.parametrize("platform", [hardware.incoherent_pair, hardware.odroid_xu4])
def test_eight_threads_keep_the_specifications_rules(machine, platform):
    machine(platform())
    _eight_threads([device.replace(weight=1) for device in yk.devices()], 6)


def test_the_host_may_write_beside_an_array_that_a_cpu_works_on(runtime):
    """A CPU's buffer reaches past the array's ends, so handing results over must not copy."""
    arena, bump = yk.zeros(32, np.int32), yk.Program(kernels.SOURCE, devices=runtime).bump
    values, count = arena[8:24], 0
    with ThreadPoolExecutor(1) as pool:
        launches = pool.submit(lambda: [bump(values.size, values) for _ in range(100)])
        while not launches.done():
            count += 1
            arena[7] += 1
            arena[24] += 1
    assert launches.result() and (values == 100).all() and arena[7] == arena[24] == count


def test_no_thread_waits_for_another_threads_device(machine):
    model = machine(hardware.integrated_pair())
    stuck, released = threading.Event(), threading.Event()

    def during_kernel(device):
        if device is model.models[0]:
            stuck.set()
            released.wait(60)

    model.during_kernel = during_kernel
    slow, quick = (yk.Program(kernels.SOURCE, devices=device).scale for device in yk.devices())
    src, first, second = yk.array(np.ones(9000, "f4")), yk.empty(9000, "f4"), yk.empty(9000, "f4")
    future = slow.submit(src.size, src, first, 2)
    stuck.wait(60)
    quick(src.size, src, second, 3)
    assert not future.done() and (second == 3).all()
    released.set()
    assert future.result() and (first == 2).all()


@pytest.mark.parametrize("slow", [0, 1], ids=["basic is slow", "pthread is slow"])
def test_a_long_kernel_stalls_neither_the_quick_device_nor_a_ticking_thread(python, slow):
    """The long kernel lasts until Python has ticked, so a stall shows as its giving up."""
    if not any(device.compiles_per_local_size for device in yk.devices("all")):
        pytest.skip("PoCL is not installed")
    old = any(device.name.startswith("pthread") for device in yk.devices("pocl"))
    script = f'''
        import time
        import numpy as np, yokecl as yk
        from tests import kernels

        HOLD = """
        kernel void hold(volatile global int *flags) {{
            flags[0] = 1;
            for (ulong spin = 0; spin < 20000000000UL && !flags[1]; spin++) {{}}
            flags[2] = flags[1];
        }}"""
        devices, flags, values = yk.devices("pocl"), yk.zeros(3, "i4"), np.zeros(1 << 16, "i4")
        bump = yk.Program(kernels.SOURCE, devices=devices[1 - {slow}]).bump
        bump(values.size, values)
        long = yk.Program(HOLD, devices=devices[{slow}]).hold.submit(1, flags)
        while not (flags[0] or long.done()):
            time.sleep(0.01)
        for tick in range(10):
            time.sleep(0.01)
            bump(values.size, values)
        flags[1] = 1
        long.result()
        print(flags[2], values.min())
    '''
    listed = "basic pthread" if old else "cpu-minimal cpu"
    assert python(script, POCL_DEVICES=listed).split() == ["1", "11"]


def test_slow_compiles_for_many_sizes_use_a_bounded_number_of_threads(python):
    printed = python("""
        import threading
        import numpy as np, yokecl as yk
        from tests import kernels
        from yokecl.driver import api
        from yokecl.planning import tuning
        from yokecl.runtime import tuner

        tuning.WORTH_A_COMPILE = tuner.WORTH_A_COMPILE = 0
        release, create_kernel = threading.Event(), api.Kernel

        def create_kernel_slowly(*args):
            if threading.current_thread() is not threading.main_thread():
                release.wait()
            return create_kernel(*args)

        api.Kernel = create_kernel_slowly
        bump = yk.Program(kernels.SOURCE, devices=yk.devices("cpu")).bump
        values, expected = np.zeros((2, 400), np.int32)
        try:
            for size in range(300, 340):
                for _ in range(80):
                    bump(size, values)
                expected[:size] += 80
            print(threading.active_count(), np.array_equal(values, expected))
        finally:
            release.set()
    """)
    thread_count, correct = printed.split()
    assert int(thread_count) <= 10 and correct == "True"
