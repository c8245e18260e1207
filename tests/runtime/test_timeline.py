"""Traces: the JSON from real launches, and the page in a real browser."""

import collections
import html
import itertools
import json
import os
import re
import shutil
import subprocess
import time

import numpy as np
import pytest

import yokecl as yk
from tests.kernels import SOURCE, integers
from yokecl.driver.times import Span
from yokecl.runtime import timeline

ROUNDING = 0.01


def bars_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def names_in(path, what):
    events = json.loads(path.read_text())["traceEvents"]
    return [event["args"]["name"] for event in events if event["name"] == what]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture
def staged(cpu):
    return yk.Program(SOURCE, devices=[cpu.replace(transfer="staged", weight=1)] * 2)


def test_every_slab_and_every_copied_byte_is_under_its_member(team, path):
    smooth, src = yk.Program(SOURCE, devices=team).smooth, integers((300, 256))
    with yk.trace(path):
        report = smooth((256, 300), src, np.empty_like(src), 256, 300)
    for pid, share in enumerate(report.shares, 1):
        bars = [bar for bar in bars_in(path) if bar["pid"] == pid]
        assert share.device.name in names_in(path, "process_name")[pid - 1]
        assert sum(bar["name"] == "smooth" for bar in bars) >= share.slabs > 0
        assert sum(bar["args"]["bytes"] for bar in bars) == share.bytes_copied


def test_the_copies_of_resident_arrays_are_under_the_members_too(staged, path):
    now, later = yk.Resident(integers((64, 64))), yk.Resident.empty((64, 64), np.int32)
    with yk.trace(path):
        report = staged.smooth((64, 64), now, later, 64, 64)
        report += staged.smooth((64, 64), later, now, 64, 64)
    assert len(names_in(path, "process_name")) == 2
    assert sum(bar["args"]["bytes"] for bar in bars_in(path)) == report.bytes_copied


def test_reordering_a_strided_array_is_host_staging(staged, path):
    values = integers(2000)[::2]
    with yk.trace(path):
        report = staged.bump(1000, values)
    moved = collections.Counter()
    for bar in bars_in(path):
        moved[bar["cat"]] += bar["args"]["bytes"]
    assert +moved == {"staging": 8000, "upload": 4000, "download": 4000}
    assert moved.total() == report.bytes_copied


def test_short_calls_that_repeat_are_all_there(cpu, path):
    bump, values = yk.Program(SOURCE, devices=[cpu]).bump, yk.zeros(64, np.int32)
    for _ in range(200):
        bump(64, values)
    with yk.trace(path):
        for _ in range(200):
            bump(64, values)
    assert sum(bar["cat"] == "kernel" for bar in bars_in(path)) == 200


def test_all_runtimes_are_on_the_clock_of_the_host(path):
    kernels = [yk.Program(SOURCE, devices=[device]).bump for device in yk.devices("all")]
    before = time.perf_counter()
    windows = []
    with yk.trace(path):
        after = time.perf_counter()
        for kernel in kernels * 2:
            began = time.perf_counter()
            kernel(64, yk.zeros(64, np.int32))
            windows.append(((began - after) * 1e6, (time.perf_counter() - before) * 1e6))
    bars = [bar for bar in bars_in(path) if bar["cat"] == "kernel"]
    for bar, (began, ended) in zip(bars, windows, strict=True):
        assert began <= bar["ts"] <= bar["ts"] + bar["dur"] <= ended


def test_bars_of_launches_that_overlap_share_no_row(staged, path):
    with yk.trace(path):
        futures = [staged.bump.submit(1 << 18, integers(1 << 18)) for _ in range(8)]
        copied = sum(future.result().bytes_copied for future in futures)
    bars = sorted(bars_in(path), key=lambda bar: bar["tid"])
    assert sum(bar["args"]["bytes"] for bar in bars) == copied
    for one, other in itertools.pairwise(bars):
        assert one["tid"] != other["tid"] or one["ts"] + one["dur"] <= other["ts"] + ROUNDING


def test_a_trace_holds_only_its_own_block_and_is_written_if_that_raises(staged, path, tmp_path):
    values, outer = integers(64), tmp_path / "outer.json"
    staged.evens(64, values)
    with yk.trace(outer):
        staged.sparse(64, values, integers(64))
        with pytest.raises(KeyError), yk.trace(path):
            staged.bump(64, values)
            raise KeyError
    assert {bar["args"]["launch"] for bar in bars_in(path)} == {"bump"}
    assert {bar["args"]["launch"] for bar in bars_in(outer)} == {"sparse", "bump"}
    assert not timeline.recording()


@pytest.mark.parametrize("name", ["trace.txt", "missing/trace.json"])
def test_a_bad_path_is_refused_before_the_block_runs(tmp_path, name):
    with pytest.raises(yk.ArgumentError, match="trace"), yk.trace(tmp_path / name):
        pytest.fail("the block ran")


# A probe sees the page as a user does: by its text and the colours of its pixels.
PROBE = """<script>
const seen = {errors: []}, $ = query => document.querySelector(query);
onerror = message => seen.errors.push(message);
const texts = query => [...document.querySelectorAll(query)].map(node => node.innerText);
function point(row, fraction) {
  const box = $("#bars").getBoundingClientRect();
  const label = document.querySelectorAll(".name")[row].getBoundingClientRect();
  return {clientX: box.left + fraction * box.width, clientY: label.top + 8, bubbles: true};
}
function colour(row, fraction) {
  const box = $("#bars").getBoundingClientRect(), at = point(row, fraction);
  const pen = $("#bars").getContext("2d");
  return pen.getImageData(at.clientX - box.left, at.clientY - box.top, 1, 1).data.join();
}
const send = (type, at) => $("#bars").dispatchEvent(new PointerEvent(type, at));
function tooltip(row, fraction) {
  send("pointermove", point(row, fraction));
  return $("#tip").hidden ? null : $("#tip").innerText.replace(/\\s+/g, " ");
}
try { STEPS } catch (error) { seen.errors.push(String(error)); }
document.body.innerHTML = "";
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
</script>"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --window-size=1200,900 --dump-dom"
)


@pytest.fixture
def browse(tmp_path):
    """Writes a page of made-up commands, runs `steps` in it, and gives what they have `seen`."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")

    def browse(commands, steps, *flags):
        page = tmp_path / "trace.html"
        with yk.trace(page):
            zero = time.perf_counter()
            for device, kernel, kind, nbytes, *milliseconds in commands:
                start, end = (zero + each / 1e3 for each in milliseconds)
                span = Span(kind, nbytes, start - 5e-4, start - 2e-4, start, end)
                timeline.log([timeline.Entry(span, kernel, device, 0)])
        page.write_text(page.read_text("utf-8") + PROBE.replace("STEPS", steps), "utf-8")
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        flags += (*FLAGS.split(), *["--no-sandbox"] * as_root, f"--user-data-dir={tmp_path}/user")
        dom = subprocess.run(
            [chromium, *flags, page.as_uri()], capture_output=True, text=True, timeout=120
        )
        output = re.search("<output>(.*)</output>", dom.stdout)
        assert output, dom.stderr
        seen = json.loads(html.unescape(output[1]))
        assert seen.pop("errors") == []
        return seen

    return browse


COMMANDS = [
    ("0: GPU", "blur", "staging", 4 << 20, 0, 20),
    ("0: GPU", "blur", "upload", 4 << 20, 20, 40),
    ("0: GPU", "blur", "kernel", 0, 40, 80),
    ("0: GPU", "blur", "download", 2_000_000, 80, 100),
    ("1: CPU", "blur", "kernel", 0, 0, 25),
]


def test_the_page_shows_rows_colours_details_and_totals(browse):
    seen = browse(
        COMMANDS,
        """seen.names = texts("#names > *");
        seen.colours = [colour(1, 0.1), colour(0, 0.3), colour(0, 0.6), colour(0, 0.9)];
        seen.tips = [tooltip(0, 0.9), tooltip(0, 0.6), tooltip(2, 0.7)];
        seen.totals = texts("#totals tr").map(text => text.replace(/\\s+/g, " "));
        seen.page = getComputedStyle(document.body).backgroundColor;""",
    )
    assert seen["names"] == ["0: GPU", "queue 0", "host 0", "1: CPU", "queue 0"]
    assert len(set(seen["colours"]) - {"0,0,0,0"}) == 4
    download, kernel, nothing = seen["tips"]
    assert download.startswith("download for blur")
    assert download.endswith(
        "queued 300 \xb5s waiting 200 \xb5s running 20 ms bytes 1.91 MiB rate 0.1 GB/s"
    )
    assert kernel.startswith("kernel blur") and kernel.endswith("running 40 ms")
    assert nothing is None
    assert seen["totals"][1].startswith("0: GPU 100 ms 100% 20 ms 4 MiB at 0.21 GB/s 40 ms")
    assert seen["totals"][2].startswith("1: CPU 25 ms 25%")
    assert seen["page"] == "rgb(255, 255, 255)"


def test_the_page_zooms_at_the_pointer_pans_and_fits(browse):
    seen = browse(
        COMMANDS,
        """const ends = () => [tooltip(0, 0.02), tooltip(0, 0.98)].map(tip => tip?.split(" ")[0]);
        $("#bars").dispatchEvent(new WheelEvent("wheel", {...point(0, 0.6), deltaY: -600}));
        seen.zoomed = ends();
        send("pointerdown", point(0, 0.1));
        send("pointermove", point(0, 2));
        send("pointerup", point(0, 2));
        seen.dragged = ends();
        $("#fit").click();
        seen.fitted = ends();
        send("dblclick", point(0, 0.3));
        seen.picked = ends();
        dispatchEvent(new KeyboardEvent("keydown", {key: "+"}));
        seen.keyed = ends();""",
    )
    assert seen == {
        "zoomed": ["kernel", "kernel"],
        "dragged": ["upload", "upload"],
        "fitted": [None, "download"],
        "picked": [None, "kernel"],
        "keyed": ["upload", "upload"],
    }


def test_names_stay_text(browse):
    name = "</script><img src=x onerror=\"document.title='ran'\"><!-- /*TRACE*/null \xe9 &amp;"
    seen = browse(
        [(name, name, "kernel", 0, 0, 1)],
        """seen.tip = tooltip(0, 0.5);
        seen.names = [...texts(".device"), ...texts("td:first-child")];
        seen.images = document.images.length;""",
    )
    assert seen["tip"].startswith(f"kernel {name}")
    assert (seen["names"], seen["images"]) == ([name, name], 0)


def test_an_empty_trace_says_so_and_follows_a_dark_theme(browse):
    seen = browse(
        [],
        """seen.text = document.body.innerText;
        seen.page = getComputedStyle(document.body).backgroundColor;""",
        "--blink-settings=preferredColorScheme=0",
    )
    assert "Nothing ran" in seen["text"] and "Totals" not in seen["text"]
    assert max(map(int, re.findall(r"\d+", seen["page"]))) < 64


def test_a_hundred_thousand_events_take_few_rectangles_and_can_each_be_reached(browse):
    kinds = itertools.cycle(["upload", "kernel", "download"])
    seen = browse(
        [("0: GPU", f"k{at}", next(kinds), 0, at / 10, (at + 1) / 10) for at in range(100_000)],
        """seen.summary = $("#summary").innerText;
        seen.rectangles = 0;
        CanvasRenderingContext2D.prototype.fillRect = () => seen.rectangles++;
        $("#fit").click();
        CanvasRenderingContext2D.prototype.fillRect = () => {};
        send("dblclick", point(0, 0.5));
        seen.tips = [0.05, 0.5, 0.95].map(fraction => tooltip(0, fraction));""",
    )
    assert seen["summary"] == "100,000 events on 1 device in 10 s"
    assert 0 < seen["rectangles"] < 4000
    before, middle, after = (int(re.search(r"k(\d+)", tip)[1]) for tip in seen["tips"])
    assert (before, after) == (middle - 1, middle + 1) and abs(middle - 50_000) < 200
