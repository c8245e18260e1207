"""Real runtimes and teams of them. Every runtime that the machine has is used."""

import atexit
import glob
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap

import hypothesis
import pytest

# The loader reads these at its first query, so they are set before anything can make one.
_cache = os.environ["YOKECL_CACHE_DIR"] = tempfile.mkdtemp(prefix="yokecl-tests-")
atexit.register(shutil.rmtree, _cache, ignore_errors=True)
os.environ.pop("YOKECL_DEVICES", None)
_named = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
_simulators = glob.glob("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
if _simulators:
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(_named + _simulators))

import yokecl as yk  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def real_devices():
    """One device of each runtime that is not a simulator."""
    return list({d.platform: d for d in yk.devices("all") if not d.simulated}.values())


def _short(device):
    return "PoCL" if device.compiles_per_local_size else device.platform.split()[0].split("(")[0]


def _teams():
    teams = {}
    for device in real_devices():
        staged = device.replace(transfer="staged")
        kinds = {"staged": [staged, staged]}
        if device.transfer == "shared":
            kinds |= {"shared": [device, device], "mixed": [device, staged, device]}
        teams |= {f"{_short(device)}-{kind}": team for kind, team in kinds.items()}
    if len(real_devices()) > 1:
        teams["runtimes"] = real_devices()
    return {
        name: [member.replace(weight=2 - at % 2) for at, member in enumerate(team)]
        for name, team in teams.items()
    }


def pytest_generate_tests(metafunc):
    """`runtime` is each real runtime's device; `team` is each weighted team of two or more."""
    if "runtime" in metafunc.fixturenames:
        metafunc.parametrize("runtime", real_devices(), ids=_short)
    if "team" in metafunc.fixturenames:
        teams = _teams()
        metafunc.parametrize("team", teams.values(), ids=teams.keys())


@pytest.fixture(scope="session")
def cpu():
    """The default CPU device, which works in host memory."""
    return yk.devices("cpu")[0]


@pytest.fixture(scope="session")
def simulator():
    """Oclgrind: slow, so for small launches only."""
    found = [device for device in yk.devices("all") if device.simulated]
    return found[0] if found else pytest.skip("Oclgrind is not installed")


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, with more environment variables, and gives its output."""

    def run(script, **environment):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        root = os.path.dirname(os.path.dirname(__file__))
        search = os.pathsep.join([root, *filter(None, [os.environ.get("PYTHONPATH")])])
        result = subprocess.run(
            [sys.executable, str(path)],
            env={**os.environ, "PYTHONPATH": search, **environment},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
