"""Exit, fork and spawn."""

import numpy as np
import pytest

_START = """
        import os, sys, threading
        import numpy as np, yokecl as yk
        from tests import kernels
        from tests.robustness.interrupts import SOURCE

        device = yk.devices("{index}")[0]
"""


def _start(device):
    return _START.format(index=device.index)


def test_exit_finishes_the_launches_that_were_submitted(python, runtime, tmp_path):
    script = """
        team = [device.replace(weight=1), device.replace(weight=1, transfer="staged")]
        bump = yk.Program(kernels.SOURCE, devices=team).bump
        values = yk.memmap("values.npy", 1 << 20, np.int32)
        for _ in range(20):
            bump.submit(values.size, values)
    """
    python(_start(runtime) + script)
    assert (np.load(tmp_path / "values.npy") == 20).all()


def test_exit_with_a_stream_a_view_and_daemon_threads_at_work(python, runtime):
    script = """
        import faulthandler, itertools
        program = yk.Program(kernels.SOURCE + SOURCE, devices=device)
        started, filming = threading.Event(), threading.Event()

        def forever():
            values = np.zeros(4096, np.uint32)
            while True:
                program.churn(values.size, values, 300)
                started.set()

        def submit_forever():
            values = np.zeros(4096, np.int32)
            futures = [program.bump.submit(values.size, values) for _ in range(20)]
            while futures.pop(0).result():
                futures.append(program.bump.submit(values.size, values))

        def film():
            frames, out = itertools.repeat(np.ones(1 << 18, np.float32)), (1 << 18, "f4")
            return yk.stream(lambda frame, out: program.scale(1 << 18, frame, out, 2), frames, out)

        def film_forever():
            for _ in film():
                filming.set()

        for work in (forever, submit_forever, film_forever):
            threading.Thread(target=work, daemon=True).start()
        resident = yk.Resident(np.zeros(1000, np.int32))
        program.bump(1000, resident)
        view = resident.view()
        results = film()
        started.wait()
        filming.wait()
        faulthandler.dump_traceback_later(60, exit=True)
        print(next(results)[0], view[0])
    """
    assert python(_start(runtime) + script).split() == ["2.0", "1"]


@pytest.mark.parametrize("ending", ["os._exit(0)", "sys.exit(0)"])
def test_a_forked_child_is_told_to_use_spawn_and_the_parent_goes_on(python, runtime, ending):
    script = f"""
        import signal
        bump = yk.Program(kernels.SOURCE, devices=device).bump
        values, resident = np.zeros(1 << 16, np.int32), yk.Resident(np.zeros(9, np.int32))
        bump(9, resident)
        futures = [bump.submit(values.size, values) for _ in range(50)]
        child = os.fork()
        if not child:
            signal.alarm(30)
            for use in (lambda: bump(9, values), lambda: bump.submit(9, values), resident.get,
                        yk.devices, lambda: yk.Program(kernels.SOURCE)):
                try:
                    use()
                except yk.DeviceError as error:
                    print("spawn" in str(error), flush=True)
            assert not yk.zeros(1 << 20).any()
            {ending}
        print(os.waitpid(child, 0)[1])
        bump(values.size, values)
        print(values.min(), values.max())
    """
    assert python(_start(runtime) + script).split() == ["True"] * 5 + ["0", "51", "51"]


def test_spawned_children_and_those_forked_before_first_use_work(python):
    printed = python("""
        import multiprocessing
        import numpy as np, yokecl as yk
        from tests import kernels

        def work(bump=None):
            values = np.arange(1000, dtype=np.int32)
            (bump or yk.Program(kernels.SOURCE).bump)(values.size, values)
            return values.sum()

        if __name__ == "__main__":
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.apply(work))
            bump = yk.Program(kernels.SOURCE).bump
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(work(bump), pool.apply(work, [bump]))
    """)
    assert printed.split() == ["500500"] * 3
