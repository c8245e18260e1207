"""Launches give right results on every kind of team, and move only what they must."""

import time

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import SOURCE, integers, smooth
from yokecl.planning import schedule
from yokecl.planning.tuning import Choice
from yokecl.runtime import recovery
from yokecl.runtime.tuner import Tuner


def pair(device, **changes):
    return [device.replace(weight=2, **changes), device.replace(weight=1, **changes)]


@pytest.mark.parametrize("count", [3, 1000, 1_000_003])
def test_each_work_item_takes_effect_once(team, count):
    values = integers(count)
    expected = values + 1
    report = yk.Program(SOURCE, devices=team).bump(count, values)
    assert np.array_equal(values, expected)
    assert report.split and report.reason is None
    assert [share.device for share in report.shares] == team
    assert sum(share.work_items for share in report.shares) == count


def test_a_stencil_has_no_seams(team):
    grid, result = integers((301, 517)), np.empty((301, 517), np.int32)
    assert yk.Program(SOURCE, devices=team).smooth((517, 301), grid, result, 517, 301).split
    assert np.array_equal(result, smooth(grid))


def test_unwritten_elements_keep_their_values(team):
    mask, result = integers(50_000, 2), integers(50_000, seed=1)
    expected = np.where(mask, np.arange(50_000), result)
    assert yk.Program(SOURCE, devices=team).sparse(50_000, mask, result).split
    assert np.array_equal(result, expected)


def test_interleaved_outputs_split(team):
    program = yk.Program(SOURCE, devices=team)
    grid, turned = integers((300, 500)), np.empty((500, 300), np.int32)
    assert program.transpose((500, 300), grid, turned, 500, 300).split
    assert np.array_equal(turned, grid.T)
    both = np.empty((2, grid.size), np.int32)
    assert program.planes(grid.size, grid, both, grid.size).split
    assert np.array_equal(both, [grid.ravel(), -grid.ravel()])


def test_a_reduction_adds_to_what_is_there(team):
    keys, bins = integers(100_000), np.full(64, 5, np.int32)
    assert yk.Program(SOURCE, devices=team).histogram(keys.size, keys, bins).split
    assert np.array_equal(bins, np.bincount(keys & 63) + 5)


def test_without_a_proof_one_device_runs_it_and_says_why(team):
    where = np.random.default_rng(0).permutation(5000).astype(np.int32)
    result = np.zeros(5000, np.int32)
    report = yk.Program(SOURCE, devices=team).scatter(5000, where, result)
    assert np.array_equal(result, np.argsort(where))
    assert not report.split
    assert "dst[where[i]] = i;" in report.reason
    assert sorted(share.work_items for share in report.shares)[-1] == 5000


@pytest.mark.parametrize("count", [30, 3000, 3_000_000])
@pytest.mark.parametrize("skew", [0, 1])
def test_two_shared_devices_split_two_to_one_without_copies(cpu, count, skew):
    memory = np.arange(2 * count + skew, dtype=np.float32)
    src, dst = memory[skew : count + skew], memory[count + skew :]  # They share a cache line.
    report = yk.Program(SOURCE, devices=pair(cpu)).scale(count, src, dst, 2)
    assert np.array_equal(dst, src * 2)
    assert [share.work_items for share in report.shares] == [count // 3 * 2, count // 3]
    assert report.bytes_copied == 0


def test_staging_moves_only_the_slabs_ranges_and_no_sure_output(cpu):
    grid, result = integers((300, 400)), np.empty((300, 400), np.int32)
    program = yk.Program(SOURCE, devices=pair(cpu, transfer="staged"))
    report = program.smooth((400, 300), grid, result, 400, 300)
    halos = 2 * (sum(share.slabs for share in report.shares) - 1) * grid[0].nbytes
    assert report.bytes_copied == 2 * grid.nbytes + halos


def test_a_table_goes_to_each_staged_device_once(cpu):
    keys, table = integers(2_000_000), integers(1000, seed=1)
    result = np.empty_like(keys)
    program = yk.Program(SOURCE, devices=pair(cpu, transfer="staged"))
    report = program.lookup(keys.size, keys, table, result)
    assert np.array_equal(result, table[keys])
    assert report.bytes_copied == 2 * keys.nbytes + 2 * table.nbytes


def test_out_saves_the_upload(cpu):
    program = yk.Program(SOURCE, devices=[cpu.replace(transfer="staged")])
    mask, result = np.ones(1000, np.int32), np.empty(1000, np.int32)
    assert program.sparse(1000, mask, result).bytes_copied == 12_000
    assert program.sparse(1000, mask, yk.Out(result)).bytes_copied == 8_000
    assert np.array_equal(result, np.arange(1000))


def test_rows_allows_a_split_that_inference_cannot_prove(team):
    source = """kernel void shuffle(global const int *to, global int *dst, int w) {
        int x = get_global_id(0), y = get_global_id(1);
        dst[to[y * w + x]] = x; }"""
    to = np.arange(40 * 64, dtype=np.int32).reshape(40, 64)[:, ::-1].copy()
    result = np.zeros_like(to)
    kernel = yk.Program(source, devices=team).shuffle
    assert not kernel((64, 40), to, result, 64).split
    result[:] = 0
    assert kernel((64, 40), to, yk.Rows(result), 64).split
    assert (result == np.arange(64)[::-1]).all()


def test_an_array_misaligned_for_its_vectors_is_staged(runtime):
    values = yk.zeros(16 * 5000 + 4, np.float32)[4:]
    report = yk.Program(SOURCE, devices=pair(runtime)).wide(5000, values)
    assert (values == 1).all()
    assert report.split and report.bytes_copied >= 2 * values.nbytes


def test_without_weights_uneven_work_is_shared_out(cpu):
    source = """kernel void spin(global uint *out) {
        uint i = get_global_id(0), x = i;
        for (uint n = 0; n < i / 1024; n++) x = x * 1664525u + 1013904223u;
        out[i] = x; }"""
    result, expected = np.zeros((2, 1 << 19), np.uint32)
    yk.Program(source, devices=[cpu]).spin(result.size, expected)
    team = [cpu, cpu.replace(transfer="staged")]
    report = yk.Program(source, devices=team).spin(result.size, result)
    assert np.array_equal(result, expected)
    assert all(share.work_items and share.busy_seconds > 0 for share in report.shares)


def test_tuning_never_changes_a_result():
    """The default team tries other members, local sizes and a variant as it goes."""
    kernel = yk.Program(SOURCE).smooth
    grid, result = integers((1500, 2001)), np.empty((1500, 2001), np.int32)
    expected = smooth(grid)
    for _ in range(150):
        result[::7] = -1
        kernel((2001, 1500), grid, result, 2001, 1500)
        assert np.array_equal(result, expected)


@pytest.mark.parametrize("transfer", ["shared", "staged"])
def test_arrays_larger_than_the_device_run_in_slabs(cpu, transfer):
    small = cpu.replace(transfer=transfer, memory_limit=100_000)
    grid, result = integers((400, 500)), np.empty((400, 500), np.int32)
    report = yk.Program(SOURCE, devices=[small]).smooth((500, 400), grid, result, 500, 400)
    assert np.array_equal(result, smooth(grid))
    assert report.shares[0].slabs >= 16


def test_a_row_larger_than_the_device_is_cut_the_other_way_too(cpu):
    source = """kernel void negate(global int *a, int w) {
        a[get_global_id(1) * w + get_global_id(0)] *= -1; }"""
    grid = integers((5, 100_000))
    expected = -grid
    small = cpu.replace(transfer="staged", memory_limit=50_000)
    yk.Program(source, devices=[small]).negate((100_000, 5), grid, 100_000)
    assert np.array_equal(grid, expected)


def test_what_neither_fits_nor_splits_is_refused(cpu):
    where = np.arange(100_000, dtype=np.int32)
    kernel = yk.Program(SOURCE, devices=[cpu.replace(memory_limit=1 << 16)]).scatter
    with pytest.raises(yk.CapacityError, match=r"390.6 KiB.*64 KiB.*dst\[where\[i\]\] = i;"):
        kernel(100_000, where, where.copy())


@pytest.mark.parametrize("transfer", ["shared", "staged"])
def test_ids_and_offsets_past_32_bits(runtime, transfer):
    source = "kernel void ids(global ulong *out) { out[get_global_id(0)] = get_global_id(0); }"
    start, rows = 5 << 30, np.zeros(10_000, np.uint64)
    device = runtime.replace(transfer=transfer if runtime.kind == "cpu" else "staged")
    piece = yk.Piece(rows, (6 << 30,), start)
    yk.Program(source, devices=pair(device)).ids(6 << 30, piece, part=range(start, start + 10_000))
    assert np.array_equal(rows, np.arange(start, start + 10_000))


def test_a_launch_in_parts_equals_the_whole(cpu):
    kernel = yk.Program(SOURCE, devices=pair(cpu)).smooth
    grid, result = integers((90, 70)), np.empty((90, 70), np.int32)
    absent = [yk.Piece.absent(grid.shape, np.int32) for _ in range(2)]
    plan = kernel.explain((70, 90), *absent, 70, 90)
    assert plan.reach(range(30, 60)) == {
        "src": (range(29, 61), range(0), False),
        "dst": (range(0), range(30, 60), True),
    }
    for start in (0, 30, 60):
        part = range(start, start + 30)
        reads = plan.reach(part)["src"].reads
        src = yk.Piece(grid[reads.start : reads.stop].copy(), grid.shape, reads.start)
        dst = yk.Piece(result[start : start + 30], grid.shape, start)
        kernel((70, 90), src, dst, 70, 90, part=part)
    assert np.array_equal(result, smooth(grid))
    with pytest.raises(yk.ArgumentError, match=r"'src'.*lacks some of the rows 0 to 30"):
        kernel((70, 90), src, result, 70, 90, part=range(30))


def test_the_parts_of_a_launch_share_one_variant(cpu):
    kernel = yk.Program(SOURCE, devices=[cpu]).smooth
    grid, result = integers((64, 300)), np.empty((64, 300), np.int32)
    kernel((300, 64), grid, result, 300, 64, part=range(32))
    (first,) = kernel._executors.values()
    first.plan.seat(0).variants.build_variant(1)
    kernel((300, 64), grid, result, 300, 64, part=range(32, 64))
    assert [each.plan.ready(0, 1) for each in kernel._executors.values()] == [True, True]
    assert np.array_equal(result, smooth(grid))


def test_progress_counts_up_to_the_whole(cpu):
    seen = []
    with yk.progress(lambda done, total: seen.append((done, total))):
        yk.Program(SOURCE, devices=pair(cpu)).bump(1_000_000, integers(1_000_000))
    assert len(seen) > 1
    assert max(seen) == (1_000_000, 1_000_000)


@pytest.mark.parametrize("transfer", ["shared", "staged"])
def test_a_repeated_small_call_follows_every_change(runtime, transfer):
    device = runtime.replace(transfer=transfer if runtime.kind == "cpu" else "staged")
    kernel = yk.Program(SOURCE, devices=[device]).scale
    memory = np.zeros(2001, np.float32)
    src, dst = memory[:1000], memory[1000:]
    for call in range(300):
        src[:] = call
        report = kernel(1000, src, dst, call / 2)
        assert dst.tolist() == [call * call / 2] * 1000 + [0]
        assert report.bytes_copied == (8000 if device.transfer == "staged" else 0)
        assert report.shares[0].work_items == 1000
    for wrong in (dst.view(np.int32), dst[:999]):
        with pytest.raises(yk.ArgumentError):
            kernel(1000, src, wrong, 1)
    with pytest.raises(yk.ArgumentError, match="does not fit"):
        kernel(1000, src, dst, 1e39)
    dst.flags.writeable = False
    with pytest.raises(yk.ArgumentError, match="read-only"):
        kernel(1000, src, dst, 1)


def test_the_simulator_agrees(simulator, cpu):
    team = [*pair(simulator), simulator.replace(transfer="staged", weight=1), cpu.replace(weight=1)]
    grid, result = integers((21, 33)), np.empty((21, 33), np.int32)
    report = yk.Program(SOURCE, devices=team).smooth((33, 21), grid, result, 33, 21)
    assert np.array_equal(result, smooth(grid))
    assert all(share.work_items for share in report.shares)


def test_a_report_prints_each_member_and_escapes_html(cpu):
    report = yk.Program(SOURCE, devices=pair(cpu)).bump(3000, integers(3000))
    assert "bump: 3,000 work-items" in str(report)
    assert "66.7%" in str(report) and "33.3%" in str(report)
    assert (report + report).shares[0].work_items == 4000
    assert "&lt;b&gt;" in report._replace(reason="<b>")._repr_html_()


def test_a_repeated_call_tells_read_only_arrays_from_writable_ones(runtime):
    kernel = yk.Program(SOURCE, devices=[runtime]).scale
    src, dst = np.arange(512, dtype=np.float32), np.zeros(256, np.float32)
    src.flags.writeable = False
    for factor in range(200):
        kernel(256, src[:256], dst, factor)
        assert np.array_equal(dst, src[:256] * factor)
    kernel(256, src[::2], dst, 1)
    assert np.array_equal(dst, src[::2])
    dst.flags.writeable = False
    with pytest.raises(yk.ArgumentError, match="read-only"):
        kernel(256, src[:256], dst, 1)


@pytest.mark.parametrize("index", ["get_global_id(0)", "get_local_id(0) + first()"])
def test_large_private_arrays_do_not_overflow_a_stack(runtime, index):
    source = f"""
    size_t first() {{ return get_group_id(0) * get_local_size(0); }}
    int picked(int at) {{
        int own[10000];
        for (int k = 0; k < 10000; k++) own[k] = at + k;
        return own[at];
    }}
    kernel void twice(global int *a) {{ size_t i = {index}; a[i] = picked(a[i]); }}"""
    values = np.arange(1 << 14, dtype=np.int32) % 10000
    result = values.copy()
    yk.Program(source, devices=[runtime]).twice(result.size, result)
    assert np.array_equal(result, 2 * values)


def test_a_trial_that_is_losing_is_stopped_and_the_best_way_finishes(cpu, monkeypatch):
    bump = yk.Program(SOURCE, devices=[cpu, cpu.replace(transfer="staged")]).bump
    values, recorded = np.zeros(1 << 22, np.int32), []
    trial, best = Choice((1,)), Choice((0,))
    monkeypatch.setattr(Tuner, "choose", lambda *_: trial)
    monkeypatch.setattr(Tuner, "to_beat", lambda *_: (best, 0.001))
    monkeypatch.setattr(Tuner, "record", lambda _, choice, *rest: recorded.append(choice))
    with yk.progress(lambda *_: time.sleep(0.04)):
        report = bump(values.size, values)
    assert (values == 1).all() and best not in recorded
    assert report.shares[0].work_items > report.shares[1].work_items > 0


def test_launches_that_take_a_variant_midway_come_to_start_with_it(cpu, monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_SLAB", 1e-9)
    monkeypatch.setattr(recovery, "_LONG_LAUNCH", 0)
    monkeypatch.setattr(recovery, "WORTH_A_COMPILE", 0)
    kernel = yk.Program(SOURCE + "// Nothing is known of this text.", devices=[cpu]).smooth
    grid, result = integers((40, 300)), np.empty((40, 300), np.int32)
    for _ in range(400):
        with yk.progress(lambda *_: time.sleep(0.001)):
            kernel((300, 40), grid, result, 300, 40)
        assert np.array_equal(result, smooth(grid))
        (executor,) = kernel._executors.values()
        if any(choice.special for choice in executor.tuner.experience.samples):
            return
    pytest.fail("every launch began with the general kernel")
