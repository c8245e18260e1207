"""Regions, claims and tiles, against sets of bytes and of work-items."""

import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

from yokecl.compiler.results import Run
from yokecl.planning import claims, regions, tiles

intervals = st.lists(
    st.tuples(st.integers(0, 60), st.integers(1, 20)).map(lambda p: (p[0], sum(p))), max_size=5
)
runs = st.builds(
    lambda start, size, gap, count: Run(start, size, (size + gap) * (count > 1), count),
    *(st.integers(0, 50), st.integers(1, 9), st.integers(1, 9), st.integers(1, 4)),
)
ids = st.tuples(st.integers(0, 9), st.integers(1, 12)).map(lambda p: range(p[0], sum(p)))


def bytes_of(spans):
    return {byte for start, stop in spans for byte in range(start, stop)}


def bytes_in(region):
    starts = [(run.start + at * run.stride, run.size) for run in region for at in range(run.count)]
    return bytes_of((start, start + size) for start, size in starts)


@given(intervals, intervals)
def test_interval_sets_behave_like_sets(one, other):
    assert bytes_of(regions.unite(one + other)) == bytes_of(one) | bytes_of(other)
    assert bytes_of(regions.subtract(one, other)) == bytes_of(one) - bytes_of(other)
    assert bytes_of(regions.intersect(one, other)) == bytes_of(one) & bytes_of(other)


@given(st.lists(runs, max_size=5), st.lists(runs, max_size=5))
def test_a_union_keeps_the_bytes_and_an_overlap_is_never_missed(one, other):
    assert bytes_in(regions.union(one)) == bytes_in(one)
    assert regions.may_overlap(one, other) or not bytes_in(one) & bytes_in(other)


@given(intervals, intervals, st.sampled_from([4, 8, 16]), st.sampled_from([1, 2, 4]))
def test_slabs_that_may_run_together_write_no_common_line(one, other, grain, lines_per_grain):
    def claim(writes):
        return claims.joined(claims.window(*span, True, 0, grain) for span in writes)

    def lines(writes):
        return {byte // (grain // lines_per_grain) for byte in bytes_of(writes)}

    assert claims.clash(claim(one), claim(other)) or not lines(one) & lines(other)
    for first, second in itertools.pairwise(claim(one)):
        assert first.stop <= second.start
        assert first.start % grain == first.stop % grain == 0


def test_slabs_may_read_one_line_together():
    reader = [claims.window(10, 20, False, 0, 64)]
    assert not claims.clash(reader, reader)
    assert claims.clash(reader, [claims.window(30, 40, True, 0, 64)])


groupings = st.builds(
    tiles.Grouping,
    cpu=st.booleans(),
    compute_units=st.integers(1, 16),
    limit=st.sampled_from([1, 12, 64, 192, 4096]),
    widest=st.sampled_from([(4096, 4096, 4096), (128, 1, 1), (1024, 4, 1)]),
    sparing=st.booleans(),
    shape=st.integers(0, tiles.SHAPES - 1),
    exact=st.booleans(),
    lanes=st.sampled_from([1, 16]),
)


@given(st.integers(0, 99), st.integers(1, 5000), st.lists(ids, max_size=1), groupings)
def test_tiles_hold_each_work_item_once_in_legal_groups(start, width, rest, grouping):
    box = (range(start, start + width), *rest)
    items = []
    columns = range(start * grouping.lanes, (start + width) * grouping.lanes)
    for size, local, offset, _ in tiles.cover((columns, *rest), grouping):
        items += itertools.product(*(range(o, o + n) for o, n in zip(offset, size, strict=True)))
        if local is None:
            assert not grouping.sparing
            continue
        assert math.prod(local) <= grouping.limit
        assert all(n % group == 0 for n, group in zip(size, local, strict=True))
        assert all(group <= most for group, most in zip(local, grouping.widest, strict=False))
    assert sorted(items) == list(itertools.product(*box))


def test_changing_sizes_use_few_local_sizes_where_each_costs_a_compile():
    grouping = tiles.Grouping(True, 4, 4096, (4096,) * 3, sparing=True)
    used = {t.local for n in range(1, 300_000, 97) for t in tiles.cover((range(n),), grouping)}
    assert len(used) <= 20


@given(st.lists(st.tuples(ids, ids), min_size=1, max_size=3), st.sampled_from([1, 4]))
def test_an_interior_and_its_borders_make_up_the_box(pairs, lanes):
    box, inside = zip(*pairs, strict=True)
    core, borders = tiles.around(box, inside, lanes)
    parts = [*borders, core] if core else borders
    items = [item for part in parts for item in itertools.product(*part)]
    assert sorted(items) == list(itertools.product(*box))
    expected = set(itertools.product(*box)) & set(itertools.product(*inside))
    columns = {x for x, *_ in expected}
    whole = [x for x, *_ in expected if {x // lanes * lanes + at for at in range(lanes)} <= columns]
    expected = {item for item in expected if item[0] in whole}
    assert set(itertools.product(*core) if core else ()) == expected


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=3), st.integers(1, 1024))
def test_a_visible_local_size_divides_the_launch(size, limit):
    local = tiles.visible_local(tuple(size), limit, (1024, 1024, 64))
    assert math.prod(local) <= limit
    assert all(n % group == 0 for n, group in zip(size, local, strict=True))
