"""Split or not, every kernel of the corpus gives the bits that plain PyOpenCL gives."""

import pytest

from tests.corpus import CASES, DEPENDENT, EVERYDAY
from tests.corpus.plain import assert_same, footprint_of, run_whole, runtimes
from tests.corpus.public import run_on, teams_of, weighted


def each(cases):
    return pytest.mark.parametrize(
        "case", [case.unfused() for case in cases], ids=lambda case: case.name
    )


def real_runtimes():
    return [device for device in runtimes() if not device.simulated]


@each(CASES)
def test_shared_staged_and_mixed_teams_give_the_unsplit_result(case):
    device = real_runtimes()[0]
    whole, provable = run_whole(device, case), bool(footprint_of(case).axes)
    for name, team in teams_of(device).items():
        report, got = run_on(team, case)
        assert_same(case, got, whole)
        assert report.split == provable, f"{name}: {report.reason}"


# PoCL takes about a second for each kernel. `python -m tests.corpus --run` tries them all.
@each(CASES[::5])
def test_a_team_of_runtimes_gives_each_element_what_one_of_them_would(case):
    devices = real_runtimes()
    if len(devices) < 2:
        pytest.skip("only one runtime is installed")
    _, got = run_on(weighted(devices), case)
    assert_same(case, got, *(run_whole(device, case) for device in devices))


@each(DEPENDENT)
def test_dependent_work_items_are_never_split_and_a_line_says_why(case):
    found = footprint_of(case)
    assert not found.axes
    assert found.obstacle.text.strip() in case.source
    assert found.obstacle.line > 0


@each(EVERYDAY["library styles"])
def test_a_kernel_in_the_style_of_a_library_splits_along_every_dimension(case):
    assert len(footprint_of(case).axes) == len(case.size)


def test_nine_in_ten_everyday_kernels_split():
    cases = [case for group in EVERYDAY.values() for case in group]
    whole = [case.name for case in cases if not footprint_of(case).axes]
    assert len(whole) <= len(cases) / 10, whole
