"""Ctrl-C. Each test is a process of its own, because signals go to the main thread."""

import pytest


def test_ctrl_c_stops_a_launch_and_leaves_no_command_in_flight(python):
    printed = python("""
        import signal, threading
        import numpy as np, yokecl as yk
        from tests import kernels
        from tests.models import hardware
        from tests.models.machine import Machine
        from tests.robustness.interrupts import press_ctrl_c

        def on_signal(number, frame):
            heard.set()
            raise KeyboardInterrupt

        def during_kernel(device):
            if model.calls["kernel"] >= 3 and once.acquire(blocking=False):
                press_ctrl_c()
            if once.locked():
                heard.wait()

        signal.signal(signal.SIGINT, on_signal)
        for platforms in ([hardware.host_processor], [hardware.integrated_pair],
                          [hardware.discrete, hardware.host_processor]):
            with Machine(*(each(max_mem_alloc_size=1 << 15) for each in platforms)) as model:
                heard, once, values = threading.Event(), threading.Lock(), np.zeros(1 << 22, "i4")
                model.interrupted, model.during_kernel = True, during_kernel
                bump = yk.Program(kernels.SOURCE).bump
                try:
                    bump(values.size, values)
                except KeyboardInterrupt as error:
                    assert model.audit.idle and values.max() == 1 and values.mean() < 0.5
                    done = [index for ids in error.done for index in ids]
                    assert done == np.flatnonzero(values).tolist() and not error.doubtful
                    assert f"are done: 0 to {error.done[0][-1]}" in str(error)
                    before = values[:50_000].copy()
                    bump(before.size, values)
                    assert (values[:50_000] == before + 1).all()
                    print("stopped")
    """)
    assert printed.split() == ["stopped"] * 3


@pytest.mark.parametrize("array", ["np.zeros(5000, 'i4')", "yk.Resident(np.zeros(5000, 'i4'))"])
@pytest.mark.parametrize("members", ["[cpu]", "[cpu.replace(weight=1)] * 2"], ids=["one", "two"])
def test_an_interrupt_at_any_moment_of_a_loop_leaves_the_array_usable(python, members, array):
    printed = python(f"""
        import faulthandler, gc, random, signal
        import numpy as np, yokecl as yk
        from tests import kernels

        faulthandler.dump_traceback_later(100, exit=True)
        cpu = yk.devices("cpu")[0]
        bump, values = yk.Program(kernels.SOURCE, devices={members}).bump, {array}
        usual = min(bump(5000, values).seconds for _ in range(100))

        def interrupt(number, frame):
            global armed
            if armed:
                armed = False
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, interrupt)
        draw, count = random.Random(0), 0
        while count < 300:
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, draw.uniform(0.1, 4) * usual)
                for _ in range(10):
                    bump(5000, values)
                armed = False
            except KeyboardInterrupt:
                count += 1
            values.set(0) if isinstance(values, yk.Resident) else values.fill(0)
            bump(5000, values)
            assert (np.asarray(values) == 1).all()
        gc.collect()
        print(count, min(bump(5000, values).bytes_copied for _ in range(3)))
    """)
    assert printed.split() == ["300", "0"]


def test_an_interrupted_launch_reports_exactly_which_ids_it_may_have_changed(python):
    printed = python("""
        import random, signal
        import numpy as np, yokecl as yk

        program_source = '''
        kernel void bump(global int *values) { values[get_global_id(0)] += 1; }
        kernel void count(global const uchar *src, global int *bins) {
            atomic_inc(bins + src[get_global_id(0)]); }'''
        cpu, size, draw = yk.devices("cpu")[0], 1 << 16, random.Random(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def interrupt_launch(kernel, seconds, *args):
            # The masks of the ids that are done and doubtful, or None if no launch was interrupted.
            try:
                try:
                    signal.setitimer(signal.ITIMER_REAL, draw.uniform(0.05, 1) * seconds)
                    kernel(size, *args)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as error:
                if hasattr(error, "done"):
                    masks = np.zeros((2, size), bool)
                    for mask, runs in zip(masks, (error.done, error.doubtful)):
                        for ids in runs:
                            mask[ids.start : ids.stop] = True
                    return masks

        staged = cpu.replace(transfer="staged", memory_limit=1 << 15)
        for team in ([cpu], [staged], [cpu.replace(weight=1), staged.replace(weight=1)]):
            program, checked = yk.Program(program_source, devices=team), 0
            for values in (np.zeros(size, "i4"), np.zeros(2 * size, "i4")[::2]):
                seconds = min(program.bump(size, values).seconds for _ in range(40))
                for _ in range(40):
                    values[:] = 0
                    if (masks := interrupt_launch(program.bump, seconds, values)) is not None:
                        done, doubtful = masks
                        assert ((values == done) | doubtful).all() and not (done & doubtful).any()
                        checked += 1
            src, bins = np.zeros(size, "u1"), np.zeros(256, "i4")
            seconds = min(program.count(size, src, bins).seconds for _ in range(5))
            for _ in range(20):
                bins[:] = 0
                if (masks := interrupt_launch(program.count, seconds, src, bins)) is not None:
                    assert masks[0].sum() <= bins[0] <= masks.sum()
            print(checked > 0)
    """)
    assert printed.split() == ["True"] * 3
