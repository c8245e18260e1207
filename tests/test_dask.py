import os
import signal
import time

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_worker
from hypothesis import given
from hypothesis import strategies as st

import yokecl as yk
from yokecl.cli import main
from yokecl.dask import OUT, launch, tasks
from yokecl.dask.cuts import writers
from yokecl.files import parts

SOURCE = """
kernel void blur(global const float *src, global float *dst, long width, long height) {
    long x = get_global_id(0), y = get_global_id(1);
    float sum = y;
    for (long dy = -2; dy <= 2; dy++)
        for (long dx = -1; dx <= 1; dx++)
            sum += src[clamp(y + dy, 0L, height - 1) * width + clamp(x + dx, 0L, width - 1)];
    dst[y * width + x] = sum;
}
kernel void coordinates(global int *dst, int count) {
    int i = get_global_id(0);
    if (i < count) dst[i] = 1000000 * get_num_groups(0) + 1000 * get_group_id(0) + get_local_id(0);
}
kernel void flip(global const float *src, global float *dst, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[(height - 1 - y) * width + x] = src[y * width + x];
}
kernel void halve(global const float *src, global float *dst, int width) {
    int x = get_global_id(0), y = get_global_id(1);
    dst[y * (width / 2) + x] = src[2 * y * width + 2 * x];
}
kernel void look_up(global const uchar *src, global const float *table, global float *dst) {
    dst[get_global_id(0)] = table[src[get_global_id(0)]];
}
kernel void count(global const uchar *src, global uint *bins) {
    atomic_inc(&bins[src[get_global_id(0)]]);
}
kernel void scatter(global const int *where, global int *dst) {
    dst[where[get_global_id(0)]] = get_global_id(0);
}
kernel void scatter_in_row(global const int *where, global int *dst) {
    int i = get_global_id(1) * get_global_size(0) + get_global_id(0);
    dst[where[i]] = i;
}
kernel void planes(global const float *src, global float *dst) {
    size_t i = get_global_id(0);
    for (int plane = 0; plane < 4; plane++) dst[plane * get_global_size(0) + i] = src[i] + plane;
}
"""
BYTES = np.random.default_rng(2).integers(0, 256, (90, 34), np.uint8)
IMAGE = BYTES.astype(np.float32)
BLURRED = (
    np.lib.stride_tricks.sliding_window_view(np.pad(IMAGE, [(2, 2), (1, 1)], "edge"), (5, 3)).sum(
        (2, 3)
    )
    + np.arange(90, dtype=np.float32)[:, None]
)


@pytest.fixture(scope="module")
def program():
    return yk.Program(SOURCE)


def blurred(program, src, **options):
    height, width = src.shape
    size, out = (width, height), (src.shape, "float32")
    return launch(program.blur, size, src, OUT, width, height, out=out, **options)


@pytest.mark.parametrize(
    "chunks", [(16, 34), (1, 34), (25, 7), (90, 5), ((3, 0, 80, 7), (30, 0, 4))]
)
def test_any_chunking_gives_the_one_machine_result(program, chunks):
    result = blurred(program, da.from_array(IMAGE, chunks))
    np.testing.assert_array_equal(result.compute(), BLURRED, strict=True)


def test_numpy_and_zarr_inputs(program, tmp_path):
    stored = zarr.create_array(tmp_path / "in.zarr", data=IMAGE, chunks=(11, 9))
    for src in (IMAGE, np.asfortranarray(IMAGE), stored):
        result = blurred(program, src, chunks=40)
        assert result.chunks == ((40, 40, 10), (34,))
        np.testing.assert_array_equal(result.compute(), BLURRED)


def test_launches_chain_and_mix_with_dask(program):
    twice = blurred(program, blurred(program, da.from_array(IMAGE, 20) + 0), chunks=13)
    np.testing.assert_array_equal(
        twice[30:50].compute(), blurred(program, BLURRED).compute()[30:50]
    )


def test_a_chunk_reads_only_its_rows_and_their_halo(program):
    read = []

    def spy(block, block_id=None):
        read.append(block_id[0])
        return block

    src = da.from_array(IMAGE, (10, 34)).map_blocks(spy, meta=IMAGE)
    blurred(program, src).blocks[4].compute()
    assert sorted(read) == [3, 4, 5]


@pytest.mark.parametrize("offset", [None, 48])
def test_a_flat_padded_launch_sees_global_coordinates(program, offset):
    options = {"local_size": 16, "global_offset": offset}
    expected = np.zeros((30, 13), np.int32)
    program.coordinates(400, expected, 300, **options)
    result = launch(
        program.coordinates, 400, OUT, 300, out=((30, 13), "int32"), chunks=3, **options
    )
    assert result.numblocks == (10, 1)
    np.testing.assert_array_equal(result.compute(), expected)


def test_rows_may_move_or_shrink(program):
    src = da.from_array(IMAGE, 20)
    flipped = launch(program.flip, (34, 90), src, OUT, 34, 90, out=((90, 34), "f4"))
    halved = launch(program.halve, (17, 45), src, OUT, 34, out=((45, 17), "f4"), chunks=7)
    assert (flipped.numblocks[0], halved.numblocks[0]) == (5, 7)
    np.testing.assert_array_equal(flipped.compute(), IMAGE[::-1])
    np.testing.assert_array_equal(halved.compute(), IMAGE[::2, ::2])


def test_a_promise_stands_in_for_a_proof(program):
    where = np.arange(96, dtype=np.int32) ^ 1
    args = (da.from_array(where, 8), yk.Rows(OUT))
    result = launch(program.scatter_in_row, (8, 12), *args, out=((12, 8), "int32"), chunks=5)
    assert result.numblocks == (3, 1)
    np.testing.assert_array_equal(result.compute().ravel(), where)


def test_every_task_gets_a_table(program):
    table = np.sqrt(np.arange(256, dtype=np.float32))
    src = da.from_array(BYTES, 20)
    result = launch(program.look_up, BYTES.size, src, table, OUT, out=(BYTES.shape, "f4"))
    np.testing.assert_array_equal(result.compute(), table[BYTES])


def test_a_histogram_is_merged_from_many_tasks(program):
    result = launch(program.count, BYTES.size, da.from_array(BYTES, (4, 34)), OUT, out=(256, "u4"))
    assert sum(key[0].startswith("partial") for key in result.dask if type(key) is tuple) > 8
    np.testing.assert_array_equal(result.compute(), np.bincount(BYTES.ravel(), minlength=256))


def test_what_cannot_be_cut_into_rows_is_one_task_with_a_warning(program):
    where = da.arange(99, -1, -1, dtype="int32", chunks=10)
    with pytest.warns(UserWarning, match="scatter runs as one task"):
        scattered = launch(program.scatter, 100, where, OUT, out=(100, "int32"))
    np.testing.assert_array_equal(scattered.compute(), where.compute())
    with pytest.warns(UserWarning, match="planes runs as one task"):
        planes = launch(program.planes, IMAGE.size, IMAGE, OUT, out=((4, 90, 34), "f4"), chunks=1)
    np.testing.assert_array_equal(planes.compute(), [IMAGE + plane for plane in range(4)])


def test_mistakes_are_found_before_anything_is_computed(program):
    src, out = da.from_array(IMAGE, 20), (IMAGE.shape, "f4")
    with pytest.raises(yk.ArgumentError, match="OUT once, not 0 times"):
        launch(program.flip, (34, 90), src, src, 34, 90, out=out)
    with pytest.raises(yk.ArgumentError, match="may write to dst, but a lazy launch writes only"):
        launch(program.flip, (34, 90), OUT, src, 34, 90, out=out)
    with pytest.raises(yk.ArgumentError, match="float64"):
        launch(program.flip, (34, 90), src.astype("f8"), OUT, 34, 90, out=out)
    with pytest.raises(yk.ArgumentError, match="size is unknown"):
        launch(program.flip, (34, 90), src[src[:, 0] > 9], OUT, 34, 90, out=out)


def test_the_graph_grows_with_the_number_of_chunks(program):
    def tasks_for(bands):
        src = da.zeros((bands << 14, 1 << 13), dtype="f4", chunks=(1 << 14, 1 << 12))
        return len(blurred(program, src).dask) - len(src.dask)

    # For each band, one launch, and a halo from two chunks above and two below.
    assert [tasks_for(bands) for bands in (20, 200)] == [5 * 20 - 4, 5 * 200 - 4]


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3)), min_size=1, max_size=30),
    st.integers(1, 4),
    st.integers(1, 9),
)
def test_a_chunk_gets_every_id_that_writes_to_it(spans, granule, height):
    ids = range(5, 5 + len(spans))
    rows = {i: range(start, start + n) for i, (start, n) in zip(ids, spans, strict=True)}
    chunks = [range(start, start + height) for start in range(0, 44, height)]
    found = writers(chunks, ids, granule, lambda part: parts.compute_hull(*(rows[i] for i in part)))
    for chunk, part in zip(chunks, found, strict=True):
        assert {i for i in ids if parts.intersect_ranges(rows[i], chunk)} <= set(part)
        assert not part or (part.start - ids.start) % granule == 0


def test_cutting_asks_a_fixed_number_of_questions_for_each_chunk():
    asked = []

    def same_rows(part):
        asked.append(part)
        return part

    chunks = [range(start, start + 10**6) for start in range(0, 10**9, 10**6)]
    assert writers(chunks, range(10**9), 1, same_rows) == chunks
    assert len(asked) < 5 * len(chunks)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_worker_killed_in_the_middle_changes_nothing(program, client, tmp_path):
    def kill_once(block, block_id=None):
        if block_id[0] == 8 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(get_worker().address)
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    once = blurred(program, da.from_array(IMAGE, (6, 20)))
    twice = blurred(program, once.map_blocks(kill_once, meta=IMAGE))
    expected = np.empty_like(IMAGE)
    program.blur((34, 90), BLURRED, expected, 34, 90)
    np.testing.assert_array_equal(client.compute(twice).result(), expected)
    assert (tmp_path / "killed").read_text() not in client.nthreads()


def test_workers_of_one_machine_take_turns_on_a_device(client, tmp_path):
    def visit(_):
        with tasks._turn_on(yk.devices()):
            (tmp_path / "inside").touch(exist_ok=False)
            time.sleep(0.02)
            (tmp_path / "inside").unlink()
        return os.getpid()

    client.wait_for_workers(2)
    visits = [
        client.submit(visit, turn, workers=worker, pure=False)
        for turn in range(8)
        for worker in client.nthreads()
    ]
    assert len(set(client.gather(visits))) == 2


def test_the_command_line_runs_zarr_to_zarr(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "PART_BYTES", 4000)
    (tmp_path / "k.cl").write_text(SOURCE)
    zarr.create_array("a.zarr", data=BYTES, chunks=(7, 20))
    line = "run k.cl --kernel blur src=a.zarr width=34 height=90 --out a.zarr --scheduler"
    with pytest.raises(SystemExit) as ended:
        main([*line.split(), client.scheduler.address])
    assert ended.value.code == 0
    assert "blur: 7 chunks" in capsys.readouterr().out
    np.testing.assert_array_equal(zarr.open_array("a.zarr")[:], BLURRED)
    assert sorted(os.listdir()) == ["a.zarr", "k.cl"]


def test_arguments_are_read_as_they_were_when_the_launch_was_made():
    source = """kernel void add(global const float *src, global const float *bias,
                                global float *dst, float2 terms) {
        dst[get_global_id(0)] = src[get_global_id(0)] + terms.y + (bias ? bias[0] : 0); }"""
    src, terms = np.arange(100, dtype=np.float32), [0, 1]
    lazy = launch(yk.Program(source).add, 100, src, None, OUT, terms, out=(100, "f4"), chunks=30)
    src[:], terms[1] = -1, -1
    assert np.array_equal(lazy.compute(), np.arange(100) + 1)


def test_an_input_may_have_no_chunks_like_a_contiguous_hdf5_dataset():
    class Dataset:
        shape, dtype, chunks = IMAGE.shape, IMAGE.dtype, None

        def __getitem__(self, index):
            return IMAGE[index]

    program = yk.Program(SOURCE)
    lazy = launch(program.flip, (34, 90), Dataset(), OUT, 34, 90, out=(IMAGE.shape, "f4"))
    assert np.array_equal(lazy.compute(), IMAGE[::-1])


@pytest.mark.parametrize("wrap", [np.asanyarray, da.from_array])
def test_a_masked_input_is_refused(wrap):
    masked = wrap(np.ma.masked_less(IMAGE, 9))
    with pytest.raises(yk.ArgumentError, match="src is a masked array"):
        launch(yk.Program(SOURCE).flip, (34, 90), masked, OUT, 34, 90, out=(IMAGE.shape, "f4"))


def test_launches_compose_with_query_planning(python):
    printed = python(
        """
        import dask.array as da, numpy as np, yokecl as yk
        from tests.test_dask import BYTES, IMAGE, SOURCE
        from yokecl.dask import OUT, launch

        program = yk.Program(SOURCE)

        def flip(array):
            return launch(program.flip, (34, 90), array, OUT, 34, 90, out=(IMAGE.shape, "f4"))

        src = (da.from_array(IMAGE, chunks=(25, 20)) + 1).rechunk((40, 10))
        once, other = flip(src), flip(2 * src)
        samples = da.from_array(BYTES.ravel(), 700)
        bins = launch(program.count, BYTES.size, samples, OUT, out=(256, "u4"))
        assert np.array_equal((other - once).compute(), IMAGE[::-1] + 1)
        assert np.array_equal(flip(once[:, ::-1]).compute(), IMAGE[:, ::-1] + 1)
        assert np.array_equal(flip(IMAGE).persist().compute(), IMAGE[::-1])
        assert np.array_equal(bins.compute(), np.bincount(BYTES.ravel(), minlength=256))
        print(isinstance(once, da.Array), hasattr(once, "expr"))
        """,
        DASK_ARRAY__QUERY_PLANNING="True",
    )
    assert printed.split() == ["True", "True"]
