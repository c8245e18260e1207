"""Small launches that go wrong when ids, alignment, overlap or `local` memory are mishandled."""

import dataclasses

import numpy as np
import pyopencl as cl
import pytest

import yokecl as yk
from yokecl.driver import api


def test_work_item_functions_describe_the_whole_launch(team):
    source = """kernel void who(global uint4 *out) {
        out[get_global_id(0)] =
            (uint4)(get_global_id(0), get_group_id(0), get_global_size(0), get_num_groups(0));
    }"""
    out = np.zeros((1000, 4), "u4")
    report = yk.Program(source, devices=team).who(1000, out, local_size=10)
    assert report.split
    assert out.tolist() == [[i, i // 10, 1000, 100] for i in range(1000)]


@pytest.fixture
def sub_buffers(monkeypatch):
    """The bytes of each sub-buffer made, with those of the others that were alive then."""
    made, live = [], {}
    make, release = cl.Buffer.get_sub_region, cl.Buffer.release

    def making(parent, origin, size, flags=0):
        child = make(parent, origin, size, flags)
        live[id(child)] = mine = range(origin, origin + size)
        made.append((mine, [other for other in list(live.values()) if other is not mine]))
        return child

    def releasing(buffer):
        live.pop(id(buffer), None)
        release(buffer)

    monkeypatch.setattr(cl.Buffer, "get_sub_region", making)
    monkeypatch.setattr(cl.Buffer, "release", releasing)
    return made


@pytest.mark.parametrize("skew", [0, 1, 63])
def test_odd_rows_are_cut_to_suit_two_alignments(cpu, sub_buffers, skew):
    source = """kernel void mark(global uchar *image, int width) {
        image[get_global_id(1) * width + get_global_id(0)] += get_global_id(1) + 1;
    }"""
    team = [
        dataclasses.replace(cpu, alignment=n, sharing=cpu.sharing._replace(alignment=n), weight=1)
        for n in (1024 // 8, 2048 // 8)
    ]
    memory = yk.zeros(7 * 1001 + 128, "u1")
    image = memory[skew:][: 7 * 1001].reshape(7, 1001)
    report = yk.Program(source, devices=team).mark((1001, 7), image, 1001)

    assert report.split
    assert (image == np.arange(1, 8)[:, None]).all()
    assert memory.sum() == image.sum()
    assert len(sub_buffers) >= 2
    first_share_ends = skew + report.shares[0].work_items + team[0].alignment
    for mine, others in sub_buffers:
        user = team[mine.stop > first_share_ends]
        assert mine.start % user.alignment == 0
        lines = {byte // cpu.cache_line for byte in mine}
        assert lines.isdisjoint(byte // cpu.cache_line for other in others for byte in other)


@pytest.fixture
def overlaps(monkeypatch):
    """Every pair of host-pointer buffers that were alive together and shared a byte."""
    live, found = {}, []

    class Watched(cl.Buffer):
        def __init__(self, context, flags, size=0, hostbuf=None):
            super().__init__(context, flags, size, hostbuf)
            if flags & cl.mem_flags.USE_HOST_PTR:
                start = np.frombuffer(hostbuf, "u1").ctypes.data
                mine = range(start, start + self.size)
                found.extend(
                    (mine, other)
                    for other in list(live.values())
                    if mine.start < other.stop and other.start < mine.stop
                )
                live[id(self)] = mine

        def __del__(self):
            live.pop(id(self), None)

    monkeypatch.setattr(api, "Buffer", Watched)
    return found


def test_a_stencil_and_a_table_that_every_device_reads(team, overlaps):
    source = """kernel void smooth(global const int *in, constant int *weights, global int *out) {
        size_t i = get_global_id(0);
        out[i] = weights[0] * in[i] + weights[1] * in[i + 1] + weights[2] * in[i + 2];
    }"""
    values, weights = yk.array(np.arange(5002, dtype="i4") ** 2), yk.array(np.int32([1, 2, 3]))
    out = yk.zeros(5000, "i4")
    assert yk.Program(source, devices=team).smooth(5000, values, weights, out).split
    np.testing.assert_array_equal(out, np.correlate(values, weights))
    assert not overlaps


SUBTRACT = """
kernel void subtract(global const int *restrict a, global const int *restrict b, global int *out) {
    size_t i = get_global_id(0);
    out[i] = a[i] - b[i];
}"""


def test_two_overlapping_views_that_are_read(team, overlaps):
    values, out = yk.array(np.arange(5001, dtype="i4") ** 2), yk.zeros(5000, "i4")
    assert yk.Program(SUBTRACT, devices=team).subtract(5000, values[1:], values[:-1], out).split
    np.testing.assert_array_equal(out, np.diff(values))
    assert not overlaps


def test_overlapping_views_of_which_only_separate_parts_are_used(team, overlaps):
    values = yk.array(np.arange(9000, dtype="i4") ** 2)
    expected = np.concatenate([values[:6000], values[3000:6000] - values[:3000]])
    kernel = yk.Program(SUBTRACT, devices=team).subtract
    assert kernel(3000, values[3000:], values, values[6000:]).split
    np.testing.assert_array_equal(values, expected)
    assert not overlaps


def test_an_output_that_overlaps_an_input_one_element_on_runs_whole(team, overlaps):
    values, zeros = yk.array(np.full(5001, 7, "i4")), yk.zeros(5000, "i4")
    report = yk.Program(SUBTRACT, devices=team).subtract(5000, values[1:], zeros, values[:-1])
    assert not report.split
    assert "out" in report.reason
    assert (values == 7).all()
    assert not overlaps


def test_a_group_sum_with_a_local_array_in_the_kernels_body(team):
    source = """kernel void total(global const int *in, global int *sums) {
        local int part[64];
        size_t me = get_local_id(0);
        part[me] = in[get_global_id(0)];
        for (size_t reach = 32; reach; reach /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (me < reach) part[me] += part[me + reach];
        }
        if (me == 0) sums[get_group_id(0)] = part[0];
    }"""
    values, sums = np.arange(64 * 100, dtype="i4"), np.zeros(100, "i4")
    assert yk.Program(source, devices=team).total(values.size, values, sums, local_size=64).split
    np.testing.assert_array_equal(sums, values.reshape(100, 64).sum(axis=1))
