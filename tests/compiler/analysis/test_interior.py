"""Where clamps and guards never fire, and what holds there."""

import pytest

from yokecl.compiler.analysis.interior import find_interior
from yokecl.compiler.frontend.unit import parse

from .launches import HEAD, H, W, array, launch_of


def simplified(body, before="", size=(W, H), **launch):
    """The box, each decided operator with its outcome, and the loops' trip counts."""
    unit = parse(f"{before}\n{HEAD}{body}\n}}")
    assert unit.errors == ()
    given = launch_of(unit, size, (array(0, H, W), array(1, H, W), W, H), **launch)
    interior = find_interior(unit.get_kernel("k"), given)
    nodes = [
        node for node in unit.get_kernel("k").get_module(64).walk() if node.id in interior.outcomes
    ]
    outcomes = sorted((node.name, str(interior.outcomes[node.id])) for node in nodes)
    return interior.box, outcomes, list(interior.trip_counts.values())


def test_clamps_go_and_counted_loops_are_listed():
    box, outcomes, loops = simplified("""
        for (int j = -2; j <= 2; j++) for (int i = 0; i < src[0]; i++)
            dst[y * w + x] += src[clamp(y + j, 0, h - 1) * w + (x + 1) % w];""")
    assert (box, loops) == ((range(W - 1), range(2, H - 2)), [5])
    assert outcomes == [("%", "0"), ("clamp", "0")]


@pytest.mark.parametrize(
    "header",
    [
        "int i = x - 1; i <= x + 1; i++",
        "int i = max(x - 1, 0); i <= min(x + 1, w - 1); i++",
        "int i = y + 6; i != y; i -= 2",
    ],
)
def test_a_loop_that_follows_the_id_has_a_count(header):
    assert simplified(f"for ({header}) dst[y * w + x] += i;")[2] == [3]


def test_guards_become_constants_in_whole_groups():
    body = "if (x == 0 || x >= w || src[x] > 3) return;"
    box, outcomes, _ = simplified(body, size=(1008, H), local=(16, 1))
    assert (box[0], outcomes) == (range(16, 992), [("==", "false"), (">=", "false")])


def test_with_nothing_to_drop_the_interior_is_the_launch():
    assert simplified("dst[y * w + x] = min(src[x], 9);") == ((range(W), range(H)), [], [])


@pytest.mark.parametrize(
    ("before", "body", "outcomes"),
    [
        ("int f(int i) { return max(i, 0); }", "f(x - 1); f(y);", [("max", "0")] * 2),
        ("int f(int i) { return max(i, 0); }", "f(x - 1); f(src[0]);", [("max", "0")]),
        ("#define LOW(a) ((a) < 0 ? 0 : (a))", "LOW(x - 1); LOW(src[0]);", [("<", "false")]),
        ("#define LOOSE w && src[0]", "if (x < LOOSE) return;", [("<", "true")]),
    ],
)
def test_each_use_of_a_function_or_macro_is_decided_separately(before, body, outcomes):
    assert simplified(body, before)[1] == outcomes
