import json
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

from yokecl.cli import main
from yokecl.files import parts

KERNELS = Path(__file__).with_name("kernels.cl")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command line in an empty directory that holds kernels.cl as k.cl."""
    monkeypatch.chdir(tmp_path)
    Path("k.cl").write_text(KERNELS.read_text())

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        return Outcome(ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 3000)


@pytest.fixture
def increment(cli):
    """Adds one to each element, and expects success unless an `error` is given."""

    def run_increment(source, target, options="", error=None):
        before = read_all_files()
        outcome = cli(f"run k.cl --kernel increment src={source} --out {target} {options}")
        assert bool(outcome.status) == bool(error), outcome.err
        if error:
            assert error in outcome.err
            assert read_all_files() == before
        return outcome

    return run_increment


def read_all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
