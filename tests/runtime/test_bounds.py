"""No access leaves its array: stores are dropped, loads give zero, and the call raises."""

import contextlib
import pickle

import dask.array as da
import numpy as np
import pytest

import yokecl as yk
from yokecl.cli import main
from yokecl.dask import OUT, launch
from yokecl.runtime.variants import MIN_VECTORIZED_ITEMS

SOURCE = """\
kernel void gather(global const int *table, global const int *indices, global int *out) {
    size_t i = get_global_id(0);
    out[i] += table[indices[i]] + 1;
}
kernel void histogram(global const int *values, global int *bins) {
    atomic_inc(&bins[values[get_global_id(0)]]);
}
kernel void scatter(global const int *indices, global int *out) {
    out[indices[get_global_id(0)]] = get_global_id(0);
}
"""
FAR = 2**31 - 1
SIZES = [4096, MIN_VECTORIZED_ITEMS + 5]


def make_indices(size, invalid):
    """Indices below 100, but for `invalid`, which maps positions to indices."""
    indices = np.arange(size, dtype="i4") % 100
    indices[list(invalid)] = list(invalid.values())
    return indices


def compute_gather(table, indices):
    is_valid = (indices >= 0) & (indices < len(table))
    return np.where(is_valid, table[indices * is_valid], 0) + 1


@contextlib.contextmanager
def expect_violation(name, *indices):
    with pytest.raises(yk.BoundsError) as caught:
        yield caught
    assert caught.value.name == name
    assert caught.value.index in indices


TABLE = np.arange(100, dtype="i4") * 3 + 7


@pytest.mark.parametrize("size", SIZES)
def test_a_gather_gives_zero_and_the_rest_runs_once(team, size):
    gather, out = yk.Program(SOURCE, devices=team).gather, np.zeros(size, "i4")
    indices = make_indices(size, {0: -1, size // 2: FAR, size - 1: 100})
    with expect_violation("table", -1, FAR, 100):
        gather(size, TABLE, indices, out)
    np.testing.assert_array_equal(out, compute_gather(TABLE, indices))
    gather(size, TABLE, make_indices(size, {}), out)


@pytest.mark.parametrize("size", SIZES)
def test_a_histogram_leaves_the_memory_after_its_bins(team, size):
    memory, values = np.zeros(300, "i4"), make_indices(size, {7: 100, size - 9: -3})
    with expect_violation("bins", 100, -3):
        yk.Program(SOURCE, devices=team).histogram(size, values, memory[100:200])
    np.testing.assert_array_equal(memory[100:200], np.bincount(np.delete(values, [7, size - 9])))
    assert not memory[:100].any() and not memory[200:].any()


def test_the_error_names_the_array_the_line_and_the_index(runtime):
    scatter, out = yk.Program(SOURCE, devices=[runtime]).scatter, np.full(100, -1, "i4")
    with expect_violation("out", 12345) as caught:
        scatter(100, make_indices(100, {3: 12345}), out)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, yk.Error) and isinstance(error, IndexError)
    assert (error.name, error.line, error.index) == ("out", 9, 12345)
    assert str(error) == (
        "Kernel `scatter` writes `out` out of bounds at line 9: index 12345, but it has 100"
        " elements. Such stores were dropped and such loads gave zero; the rest of the launch has"
        " run."
    )
    assert out.tolist() == [0, 1, 2, -1, *range(4, 100)]


@pytest.mark.parametrize("transfer", [None, "staged"])
def test_a_repeated_call_reports_only_its_own_violations(runtime, transfer):
    device = runtime.replace(transfer=transfer) if transfer else runtime
    gather = yk.Program(SOURCE, devices=[device]).gather
    indices, out, expected = make_indices(64, {}), np.zeros(64, "i4"), np.zeros(64, "i4")
    for call_index in range(60):
        is_invalid = call_index % 20 == 17
        indices[5] = 100 + call_index if is_invalid else 5
        with expect_violation("table", indices[5]) if is_invalid else contextlib.nullcontext():
            gather(64, TABLE, indices, out)
        expected += compute_gather(TABLE, indices)
    np.testing.assert_array_equal(out, expected)


def test_a_resident_stays_usable_and_later_launches_run(team):
    gather, out = yk.Program(SOURCE, devices=team).gather, yk.Resident(np.zeros(4096, "i4"))
    invalid, valid = make_indices(4096, {4000: 100}), make_indices(4096, {})
    futures = [gather.submit(4096, TABLE, indices, out) for indices in (invalid, valid)]
    with expect_violation("table", 100):
        futures[0].result()
    futures[1].result()
    expected = compute_gather(TABLE, invalid) + compute_gather(TABLE, valid)
    np.testing.assert_array_equal(out.get(), expected)


def test_a_part_reports_only_its_own_ids_and_fills_a_strided_output(runtime):
    gather, out = yk.Program(SOURCE, devices=[runtime]).gather, np.zeros(256, "i4")[::2]
    indices = make_indices(128, {100: -5})
    gather(128, TABLE, indices, out, part=range(64))
    with expect_violation("table", -5):
        gather(128, TABLE, indices, out, part=range(64, 128))
    np.testing.assert_array_equal(out, compute_gather(TABLE, indices))


def test_a_stream_yields_the_frames_before_the_violation(runtime):
    program = yk.Program(SOURCE.replace("+=", "="), devices=[runtime.replace(transfer="staged")])
    frames = [make_indices(64, {1: 100} if number == 40 else {}) for number in range(50)]
    table, results = yk.Resident(TABLE), []
    with expect_violation("table", 100):
        for result in yk.stream(
            lambda f, out: program.gather(64, table, f, out), frames, (64, "i4")
        ):
            results.append(result)
    np.testing.assert_array_equal(results, [compute_gather(TABLE, frames[0])] * 40)


PRELUDE = """
typedef struct { int first; int rest[3]; } Record;
constant int CONSTANTS[4] = {1, 2, 3, 4};
int load_global(global const int *p, int k) { return p[k]; }
int load_private(const int *p, int k) { p += k; return *p; }
kernel void run(global int *a, global int *b, constant int *c, local int *l, global int *io) {
    int k = io[0], r = 0;
    int own[4] = {1, 2, 3, 4};
    local int tile[2][2];
    for (int n = 0; n < 4; n++) l[n] = tile[n / 2][n % 2] = n + 1;
    STATEMENT;
    io[0] = r;
}
"""
# The statement, the array, the last valid k and its result, an invalid k and its index.
FORMS = {
    "helper": ("r = load_global(a, k)", "a", 15, 16, 16, 16),
    "derived": ("global int *p = a + 8; r = p[k]", "a", 7, 16, -9, -1),
    "moved parameter": ("a += 8; r = *(a - k)", "a", 8, 1, 9, -1),
    "unsigned": ("r = a[(uint)k]", "a", 15, 16, -1, 2**32 - 1),
    "long": ("r = a[(long)k << 33]", "a", 0, 1, 1, 2**33),
    "increment": ("r = ++a[k]", "a", 15, 17, 16, 16),
    "compound": ("r = (a[k] *= 2)", "a", 15, 32, 16, 16),
    "expanded compound": ("r = (a[k] /= b[1])", "a", 15, 8, 16, 16),
    "nested": ("r = a[a[k]]", "a", 14, 16, 15, 16),
    "cast": ("r = ((global int4 *)a)[k].w", "a", 3, 16, 4, 16),
    "bytes": ("r = ((global uchar *)a)[k]", "a", 60, 16, 64, 16),
    "member": ("r = ((global Record *)a)[k].rest[2]", "a", 3, 16, 4, 19),
    "struct": ("Record x = ((global Record *)a)[k]; r = x.first", "a", 3, 13, 4, 16),
    "vload": ("r = vload4(0, a + k).w", "a", 12, 16, 13, 16),
    "vload3": ("r = vload3(k, a).z", "a", 4, 15, 5, 16),
    "vstore": ("vstore2((int2)(5), k, a); r = a[15] == 5", "a", 7, 1, 8, 16),
    "vload_half": ("r = vload_half(k, (global half *)a) > 0", "a", 30, 1, 32, 16),
    "atomic": ("r = atomic_add(a + k, 1)", "a", 15, 16, 16, 16),
    "local atomic": ("r = atomic_xchg(&l[k], 1)", "l", 3, 4, 4, 4),
    "second result": ("r = 2 * frexp(8.0f, a + k)", "a", 15, 1, 16, 16),
    "constant argument": ("r = c[k]", "c", 15, 16, 16, 16),
    "constant table": ("r = CONSTANTS[k]", "CONSTANTS", 3, 4, 4, 4),
    "local argument": ("r = l[k]", "l", 3, 4, 4, 4),
    "local array": ("r = tile[1][k]", "tile", 1, 4, 2, 4),
    "private array": ("r = own[k]", "own", 3, 4, FAR, FAR),
    "private in a helper": ("r = load_private(own, k)", "own", 3, 4, -1, -1),
    "lane": ("int4 v = 0; v[k] = 7; r = v.w", "v", 3, 7, 4, 4),
    "either array": ("global int *p = k & 1 ? a : b; r = p[k]", "a", 15, 16, -1, -1),
    "integer address": ("r = *(global int *)((size_t)a + 4 * k)", "a", 15, 16, -1, -1),
    "goto": ("goto next; next: r = load_private(own, k) * a[0]", "own", 3, 4, 4, 4),
    "overflow": ("if (k > 0) r = a[k * k]", "a", 3, 10, 46341, 46341**2 - 2**32),
    "async source": (
        "event_t e = async_work_group_copy(l, a + k, 4, 0); wait_group_events(1, &e); r = l[3] - 4",
        *("a", 12, 12, 13, 16),
    ),
    "async destination": (
        "event_t e = async_work_group_strided_copy(l, a, k, 2, 0); wait_group_events(1, &e);"
        " r = l[3] - 4",
        *("l", 4, 3, 5, 4),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_access_is_checked(form):
    statement, name, valid, expected, invalid, index = FORMS[form]
    run = yk.Program(PRELUDE.replace("STATEMENT", statement)).run
    memory = np.full(1024, -1, "i4")
    a, b, c = memory[32:48], memory[512:528], np.arange(1, 17, dtype="i4")
    a[:], b[:], io = c, c, np.array([invalid], "i4")
    before = memory.copy()
    with expect_violation(name, index):
        run(1, a, b, c, yk.Local(16), io)
    assert io[0] == 0
    np.testing.assert_array_equal(memory, before)
    io[0] = valid
    run(1, a, b, c, yk.Local(16), io)
    assert io[0] == expected


def test_none_has_no_elements(runtime):
    source = "kernel void run(global int *a, global int *io) { if (io[0]) io[0] = a[0] + 7; }"
    run, io = yk.Program(source, devices=[runtime]).run, np.ones(1, "i4")
    with expect_violation("a", 0) as caught:
        run(1, None, io)
    assert "None" in str(caught.value) and io[0] == 7


def test_a_broken_rows_promise_is_reported_whatever_the_cut(team):
    gather, out = yk.Program(SOURCE, devices=team).gather, np.zeros(4096, "i4")
    table = np.arange(4096, dtype="i4")
    indices = np.maximum(table - 2, 0)
    gather(4096, yk.Rows(table, halo=2), indices, out)
    indices[[10, 3000]] = 13, 7
    with expect_violation("table", 13, 7) as caught:
        gather(4096, yk.Rows(table, halo=2), indices, out)
    assert "Rows(halo=2)" in str(caught.value)
    assert out[[9, 10, 3000]].tolist() == [16, 10, 3000]


def test_a_dask_graph_raises_when_it_is_computed():
    gather = yk.Program(SOURCE.replace("+=", "=")).gather
    indices = da.from_array(make_indices(4096, {3000: 100}), chunks=1024)
    result = launch(gather, 4096, TABLE, indices, OUT, out=((4096,), "i4"))
    with expect_violation("table", 100):
        result.compute()


def test_the_command_line_fails_and_leaves_no_output(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels.cl").write_text(SOURCE)
    np.save("indices.npy", make_indices(100, {3: 12345}))
    with pytest.raises(SystemExit) as caught:
        main(
            ["run", "kernels.cl", "--kernel=scatter", "indices=indices.npy", "--out", "out=out.npy"]
        )
    assert caught.value.code == 1 and "12345" in capfd.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["indices.npy", "kernels.cl"]
