"""`devices`, `demo`, `explain`, `bench` and the help."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import yokecl as yk
from yokecl.driver import measure


def test_devices_lists_all_and_marks_the_team(cli):
    listed = cli("devices --json").json
    assert [each["name"] for each in listed] == [each.name for each in yk.survey()]
    assert [each["index"] for each in listed if each["default"]] == [d.index for d in yk.devices()]
    text = cli("devices").out
    for each in listed:
        assert f"{each['index']}: {each['name']}" in text
    assert f"cache line {yk.devices()[0].cache_line} B" in text


def test_with_no_device_the_user_is_told_what_to_install(tmp_path):
    settings = {k: v for k, v in os.environ.items() if not k.startswith("OCL_ICD")}
    ended = subprocess.run(
        [sys.executable, "-m", "yokecl", "devices", "--json"],
        env={**settings, "OCL_ICD_VENDORS": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout) == (1, "[]\n")
    assert "install" in ended.stderr.lower()


def test_the_demo_writes_an_image_and_its_preview(cli):
    assert "plain PyOpenCL" in cli("demo --size 64").out
    result = cli("demo --size 300 --json").json
    assert sum(share["work_items"] for share in result["report"]["shares"]) == 300 * 300
    image = np.load(result["image"])
    assert image[150, 200] == 0  # -0.25 is in the set
    assert 0 < image[0, 0] < 10
    with Image.open(result["preview"]) as preview:
        assert preview.size == (300, 300)
    assert sorted(os.listdir()) == ["k.cl", "yokecl-demo.npy", "yokecl-demo.png"]


def test_explain_needs_only_shapes(cli):
    line = "explain k.cl --kernel blur width=40000 height=40000 --shape 40000,40000"
    assert "src" in cli(line).out
    assert cli(f"{line} --json").json["axis"] == 1


def test_explain_shows_the_generated_source(cli):
    line = "explain k.cl --kernel blur width=4000 height=400 --shape 400,4000 --devices cpu"
    assert "\n  vectorized for" in cli(line).out
    (code,) = cli(f"{line} --json").json["code"]
    assert code["is_vectorized"]
    assert cli(f"{line} --source").out == f"// {code['device']}\n{code['source']}\n"
    assert cli(f"{line.replace('explain', 'run')} --source").status == 2


def test_explain_names_the_line_that_prevents_a_split_and_writes_nothing(cli):
    np.save("in.npy", np.arange(100, dtype=np.int32))
    outcome = cli("explain k.cl --kernel scatter where=in.npy --out dst=out.npy")
    assert "dst[where[get_global_id(0)]]" in outcome.out
    assert sorted(os.listdir()) == ["in.npy", "k.cl"]


def test_bench_measures_every_way_and_checks_its_result(cli):
    for device in cli("bench --seconds 0.5 --json --plot chart.png").json["devices"]:
        ways = {transfer["way"]: transfer for transfer in device["transfers"]}
        assert len(ways) >= 7
        assert all(way["trip"] > 0 and not way["problem"] for way in ways.values())
        assert ways["read and write, pinned"]["both"] > 0
        assert device["fastest"] in ways
        assert device["flops"] > 0
    with Image.open("chart.png") as chart:
        assert chart.width > 500


def test_bench_shows_no_speed_for_a_wrong_result(cli, monkeypatch):
    monkeypatch.setattr(measure, "SOURCE", measure.SOURCE.replace("src[i] + 1", "0"))
    text = cli("bench --seconds 0.1").out
    assert "failed: the result was wrong" in text
    assert "yokecl chose" in text


@pytest.mark.parametrize("command", ["devices", "demo", "run", "explain", "bench"])
def test_every_command_has_help_and_json(cli, command):
    outcome = cli(f"{command} --help")
    assert outcome.status == 0
    assert "--json" in outcome.out
    assert cli(f"{command} --no-such-option").status == 2


def test_importing_yokecl_loads_no_extra():
    code = "import sys, yokecl; yokecl.Program, yokecl.memmap; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "yokecl.errors" in loaded
    assert not {"typer", "rich", "PIL", "tifffile", "zarr", "dask"} & set(loaded.split())
