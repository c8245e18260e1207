"""The benchmark runs, rejects wrong results, survives a failing peer, and matches the pages."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import launches, reference, report, results, timing, worker, workloads
from benchmarks.contenders import Contender, list_contenders, with_pyopencl
from benchmarks.machine import list_runtimes

ROOT = Path(__file__).parent.parent
SMALL_CASES = sorted(set(map(workloads.shrink_case, workloads.list_cases(has_gpu=False))))


@pytest.fixture
def pool(tmp_path):
    with contextlib.closing(launches.WorkerPool(tmp_path)) as worker_pool:
        yield worker_pool


def test_command_measures_first_and_tuned_launches_beside_a_peer(tmp_path):
    path = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "--quick", "--results", path, "--only"]
    subprocess.run([*command, "transpose", "--libraries", "yokecl", "numpy"], cwd=ROOT, check=True)
    subprocess.run([*command, "gather", "--libraries", "numpy"], cwd=ROOT, check=True)
    cases = results.load_results(path)["cases"]
    assert list(cases) == ["transpose 128x128", "gather 2048"]
    case = cases["transpose 128x128"]
    assert case["failures"] == {}
    assert {"yokecl", "NumPy", "Copy, NumPy"} <= case["seconds"].keys()
    first_launches = case["first_launches"]["yokecl"]
    assert len(first_launches["early"]) == 9
    assert first_launches["empty_cache"] > 0 and first_launches["warm_cache"] > 0


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.name)
def test_reference_accepts_the_kernel_and_rejects_an_unwritten_output(case):
    job = workloads.create_job(case)
    reference.poison_output(job)
    with pytest.raises(ValueError, match="wrong result"):
        reference.check_output(job)
    runtime = next(runtime for runtime in list_runtimes() if runtime.is_in_default_team)
    with_pyopencl.create_call(job, runtime)()
    reference.check_output(job)


@pytest.mark.parametrize("library", ["numpy", "numba", "halide", "pytorch", "opencv"])
def test_installed_peer_gives_right_results(pool, library):
    checked_count = 0
    for case in SMALL_CASES:
        contenders = [peer for peer in list_contenders(case, []) if peer.library == library]
        if not contenders:
            pytest.skip(f"{library} is not installed")
        entry = launches.measure_case(pool, case, contenders, timing.QUICK_EFFORT)
        assert entry["failures"] == {}, case.name
        checked_count += len(entry["seconds"])
    assert checked_count >= 8


def test_reference_rejects_nan():
    job = workloads.create_job(workloads.Case("elementwise", 2048))
    job.output[...] = job.inputs[0] * 2 + 1
    job.output[-1] = np.nan
    with pytest.raises(ValueError, match="element 2047 is nan"):
        reference.check_output(job)


def test_failing_peer_is_recorded_and_has_no_time(pool):
    wrong_peer = Contender("Wrong", "numpy", function_name="create_copy_call")
    contenders = [wrong_peer, Contender("Missing", "missing"), Contender("NumPy", "numpy")]
    case = workloads.Case("transpose", 128, 128)
    entry = launches.measure_case(pool, case, contenders, timing.QUICK_EFFORT)
    assert list(entry["seconds"]) == ["NumPy"]
    assert "wrong result" in entry["failures"]["Wrong"]
    assert "ModuleNotFoundError" in entry["failures"]["Missing"]


def test_crashed_worker_is_reported_and_replaced(pool):
    with pytest.raises(worker.WorkerError, match="exited with status 3"):
        pool.get_worker("peer").run_function(os._exit, 3)
    assert pool.get_worker("peer").run_function(abs, -2) == 2


def test_fastest_peer_may_need_special_arrays_and_is_never_a_copy():
    seconds = {"yokecl": 1, "Copy, Numba": 2, "PyOpenCL zero-copy, PoCL": 3, "Numba": 4}
    assert results.find_fastest_peer(seconds) == "PyOpenCL zero-copy, PoCL"


@pytest.mark.parametrize("path", report.PAGE_PATHS, ids=lambda path: path.name)
def test_published_tables_match_the_stored_results(path):
    text = path.read_text("utf-8")
    assert "<!-- generated: " in text
    assert report.render_page(text, report.load_machines()) == text
