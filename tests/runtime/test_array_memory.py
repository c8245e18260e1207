"""Arrays whose address, strides and dtype flags do not tell the whole truth about their values."""

import mmap
import sys
import threading
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import yokecl as yk
from yokecl.runtime import mappings

SOURCE = """
typedef struct { float4 position, velocity; } Body;
typedef struct { Body bodies[2]; } Pair;
kernel void move(global Body *b) { b[get_global_id(0)].position += b[get_global_id(0)].velocity; }
kernel void move_first(global Pair *pairs, Pair step) {
    pairs[get_global_id(0)].bodies[0].position += step.bodies[1].velocity;
}
kernel void get_speed(global const Body *b, global float *out) { out[0] = b[0].velocity.w; }
kernel void increment(global const int *src, global int *dst) {
    dst[get_global_id(0)] = src[get_global_id(0)] + 1;
}
kernel void shift(global const int *src, global int *dst) {
    dst[get_global_id(0)] = src[get_global_id(0) + 1];
}
kernel void write_then_read(global const int *src, global int *dst) {
    dst[get_global_id(0)] = 5;
    dst[get_global_id(0)] += src[get_global_id(0)];
}
kernel void fill(global int *dst, int value) { dst[get_global_id(0)] = value; }
"""
COUNT = 1 << 15
SWAPPED_BODY = np.dtype([("position", ">f4", (4,)), ("velocity", ">f4", (4,))])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self/maps")


@pytest.fixture(scope="module", params=["default", "two members"])
def program(request, cpu):
    team = [cpu.replace(weight=1), cpu.replace(weight=1, transfer="staged")]
    return yk.Program(SOURCE, devices=None if request.param == "default" else team)


def test_byte_order_inside_records_is_converted(program):
    bodies = np.zeros(100, SWAPPED_BODY)
    bodies["position"], bodies["velocity"] = 1.5, (1, 2, 3, 4)
    program.move(100, bodies)
    assert bodies["position"].tolist() == [[2.5, 3.5, 4.5, 5.5]] * 100
    pairs = bodies.view([("bodies", SWAPPED_BODY, (2,))])
    program.move_first(50, pairs, pairs[0].copy())
    assert bodies["position"][:2].tolist() == [[3.5, 5.5, 7.5, 9.5], [2.5, 3.5, 4.5, 5.5]]
    speed = np.zeros(1, np.float32)
    program.get_speed(1, yk.Resident(bodies), speed)
    streamed = yk.stream(lambda *args: program.get_speed(1, *args), [bodies], (1, np.float32))
    assert speed[0] == 4 == next(streamed)[0]


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "values.npy", np.arange(COUNT, dtype=np.int32))
    return tmp_path / "values.npy"


def map_raw(path, access):
    with open(path, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), np.int32)[-COUNT:]


@pytest.fixture(
    params=[
        "np.load",
        "no procfs",
        *(pytest.param(name, marks=linux_only) for name in ("mmap", "shared memory")),
    ]
)
def two_maps(request, path, monkeypatch):
    """Two arrays at different addresses that both hold `arange(COUNT)`. The second is writable."""
    if request.param == "shared memory":
        first = SharedMemory(create=True, size=4 * COUNT)
        second = SharedMemory(first.name)
        first.unlink()
        views = [np.ndarray(COUNT, np.int32, memory.buf) for memory in (first, second)]
        views[0][:] = np.arange(COUNT)
        yield views
        first.close()  # Raises if a launch still holds an export of the map.
        second.close()
    elif request.param == "mmap":
        yield map_raw(path, mmap.ACCESS_READ), map_raw(path, mmap.ACCESS_WRITE)
    else:
        if request.param == "no procfs":
            monkeypatch.setattr(mappings, "_PROCESS_MAPS", str(path.with_name("absent")))
        yield np.load(path, mmap_mode="r"), yk.memmap(path)


def test_two_maps_of_one_file_are_judged_as_overlapping_arrays(program, two_maps):
    src, dst = two_maps
    plain = np.arange(COUNT, dtype=np.int32)
    expected_reason = program.shift.explain(COUNT - 1, plain, plain).reason
    assert expected_reason and program.shift.explain(COUNT - 1, src, dst).reason == expected_reason
    assert program.shift.explain(COUNT // 4, src[: COUNT // 2], dst[COUNT // 2 :]).split
    for _ in range(50):
        program.increment(COUNT, src, dst)
    assert np.array_equal(dst, plain + 50)
    program.write_then_read(COUNT, yk.Rows(src), dst)
    assert (dst == 10).all()


def test_background_launches_on_two_maps_of_one_file_are_ordered(program, two_maps):
    src, dst = two_maps
    result, release = np.zeros(COUNT, np.int32), threading.Event()
    with yk.progress(lambda *_: release.wait()):
        blocker = program.increment.submit(COUNT, dst, np.zeros_like(result))
    try:
        futures = [program.fill.submit(COUNT, dst, 7), program.increment.submit(COUNT, src, result)]
        program.increment(COUNT, np.zeros_like(result), np.zeros_like(result))
        assert not futures[1].running() and not futures[1].done()
    finally:
        release.set()
    for future in (blocker, *futures):
        future.result()
    assert (result == 8).all()


def test_maps_that_overlap_in_part_are_joined(program, tmp_path):
    path = tmp_path / "values.raw"
    np.arange(3 * COUNT, dtype=np.int32).tofile(path)
    src = np.memmap(path, np.int32, "r", 4 * COUNT, 2 * COUNT)
    dst = np.memmap(path, np.int32, "r+", 0, 2 * COUNT)
    assert not program.increment.explain(2 * COUNT, src, dst).split
    program.increment(COUNT, src, dst)
    assert np.array_equal(dst[:COUNT], np.arange(COUNT) + COUNT + 1)
    if sys.platform == "linux":
        path.unlink()
        with pytest.raises(yk.ArgumentError, match=r"'src' .* second map of its file"):
            program.increment(COUNT, src, dst)


def test_a_copy_on_write_map_is_read_as_it_was_before_the_launch(program, path):
    src, dst = np.load(path, mmap_mode="c"), yk.memmap(path)
    program.write_then_read(COUNT, src, dst)
    assert np.array_equal(dst, np.arange(COUNT) + 5)
    program.increment(COUNT, dst, src)
    assert np.array_equal(src, np.arange(COUNT) + 6) and dst[0] == 5


def test_a_repeated_call_notices_another_file_at_the_same_address(cpu, path):
    write_then_read = yk.Program(SOURCE, devices=[cpu.replace(transfer="staged")]).write_then_read
    other = path.with_name("other.npy")
    np.save(other, np.ones(COUNT, np.int32))
    dst = np.asarray(yk.memmap(path))
    for src_path, expected in ((other, 6), (path, 10)):
        src = np.asarray(np.load(src_path, mmap_mode="r"))
        for _ in range(50):
            write_then_read(64, src, dst)
            assert (dst[:64] == expected).all()
        del src


class Producer:
    """Exports an array through DLPack."""

    def __init__(self, behaviour):
        self.values, self._behaviour = np.arange(8, dtype=np.int32), behaviour

    def __dlpack__(self, *, copy=None, **options):
        if self._behaviour == "refuses copy=False" and copy is False:
            raise BufferError("the export needs a copy")
        exported = self.values if self._behaviour == "shares" else self.values.copy()
        return exported.__dlpack__(**options)


@pytest.mark.parametrize("behaviour", ["refuses copy=False", "ignores copy=False"])
def test_a_dlpack_export_that_is_a_copy_can_only_be_an_input(program, behaviour):
    copying, sharing = Producer(behaviour), Producer("shares")
    program.increment(8, copying, sharing)
    assert sharing.values.tolist() == list(range(1, 9))
    with pytest.raises(yk.ArgumentError, match=r"'dst' .* DLPack export is a copy"):
        program.increment(8, sharing, copying)


def test_a_masked_array_is_refused_wherever_its_mask_would_be_lost(program):
    masked, plain = np.ma.masked_equal(np.arange(8, dtype=np.int32), 3), np.zeros(8, np.int32)
    for call in (
        lambda: program.increment(8, masked, plain),
        lambda: program.increment(8, plain, yk.Out(masked)),
        lambda: program.increment(8, yk.Piece(masked, (8,)), plain),
        lambda: program.fill(8, plain, masked[3]),
        lambda: yk.Resident(masked),
        lambda: yk.Resident(plain).set(masked),
        lambda: yk.array(masked),
        lambda: list(yk.stream(print, [masked], (8, np.int32))),
    ):
        with pytest.raises(yk.ArgumentError, match="masked"):
            call()
    assert not plain.any()


@pytest.mark.parametrize("strides", [(0, 4), (16, 0), (4, 4), (8, 4), (-8, 4)])
def test_an_array_whose_elements_share_memory_can_only_be_an_input(program, strides):
    windows = as_strided(np.arange(64, dtype=np.int32)[32:], (4, 4), strides)
    result = np.zeros((4, 4), np.int32)
    program.increment(16, windows, result)
    assert np.array_equal(result, windows + 1)
    with pytest.raises(yk.ArgumentError, match=r"'dst' .* several elements share memory"):
        program.increment(16, result, windows)


def test_interleaved_strides_that_do_not_overlap_can_be_written(program):
    interleaved = as_strided(np.zeros(16, np.int32), (3, 2, 1), (8, 12, 0))
    program.increment(6, np.arange(6, dtype=np.int32), interleaved)
    assert interleaved.ravel().tolist() == [1, 2, 3, 4, 5, 6]


def test_pyopencls_complex_types_take_complex_values_and_arrays():
    source = """
    #define PYOPENCL_DEFINE_CDOUBLE
    #include <pyopencl-complex.h>
    kernel void scale(global cfloat_t *values, cdouble_t factor) {
        size_t i = get_global_id(0);
        values[i] = cfloat_mul(values[i], cfloat_cast(factor));
    }"""
    scale = yk.Program(source).scale
    values = np.full(64, 1 + 2j, np.complex64)
    for factor in (np.complex128(1j), 2 + 0j, np.complex64(-1), (0, 1)):
        scale(64, values, factor)
    assert (values == 2 + 4j).all()
    for dtype in (np.float64, np.complex128, np.int64):
        with pytest.raises(yk.ArgumentError, match="needs elements of float32"):
            scale(64, np.zeros(64, dtype), 1j)
