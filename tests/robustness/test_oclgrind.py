"""The examples under Oclgrind's checks of API calls, data races and memory accesses."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
# For each new kernel, PyOpenCL asks for an NVIDIA attribute and expects other drivers to refuse.
_PYOPENCLS_QUERY = re.compile(
    r"Oclgrind - OpenCL runtime error detected\s+Function: clGetDeviceInfo\s+"
    r"Error:\s+CL_INVALID_VALUE\s+For argument 'param_name'"
)
_COMPILERS_COUNT = re.compile(r"\d+ warnings? generated\.")


@pytest.fixture
def complaints(tmp_path, simulator):
    """Runs Python with Oclgrind as the only runtime, and gives its error stream."""
    if not shutil.which("oclgrind"):
        pytest.skip("Oclgrind is not installed")

    def run(*arguments):
        command = ["oclgrind", "--check-api", "--data-races", sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr
        return _COMPILERS_COUNT.sub("", _PYOPENCLS_QUERY.sub("", result.stderr)).strip()

    return run


def test_the_checks_are_on(complaints):
    script = """
import numpy as np, pyopencl as cl, yokecl as yk
program = yk.Program("kernel void race(global int *a) { a[0] = get_global_id(0); }")
program.race(4, np.zeros(1, "i4"))
try:
    cl.Buffer(cl.Context([yk.devices()[0].cl]), 0, 0)
except cl.Error:
    pass
"""
    found = complaints("-c", script)
    assert "data race" in found and "CL_INVALID_BUFFER_SIZE" in found


@pytest.mark.parametrize("example", _EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_clean(complaints, example):
    assert complaints(str(example), "--small") == ""
