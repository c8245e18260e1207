# Every target does all of its own set-up, into .venv.

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-oldest benchmark

demo: .venv/.has-yokecl .venv/.has-runtime
	$(BIN)/yokecl demo

test: .venv/.has-tests .venv/.has-runtime
	$(BIN)/pytest -n logical

lint: .venv/.has-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The tests that use the most of the libraries' interfaces, on the oldest supported Python and on
# exactly the lower bounds of pyproject.toml. That environment uses the system's OpenCL runtimes.
# Under the oldest Dask, a killed worker can take half a minute to replace, and the experimental
# query planning promotes float32 to float64.
OLDEST_TESTS := tests/test_package.py tests/test_dask.py tests/files tests/cli \
	tests/runtime/test_arguments.py tests/runtime/test_images.py tests/runtime/test_program.py

test-oldest: .venv/.has-tests
	.ci/create-oldest-python-venv .venv/oldest
	$(UV_INSTALL) --python .venv/oldest --resolution lowest-direct --editable '.[io,dask,plot]'
	$(UV_INSTALL) --python .venv/oldest hypothesis pytest pytest-xdist
	.venv/oldest/bin/pytest -n logical $(OLDEST_TESTS) -k 'not worker_killed and not query_planning'

benchmark: .venv/.has-peers
	.venv/bench/bin/python -m benchmarks $(BENCHMARK_OPTIONS)
	.venv/bench/bin/python -m benchmarks.report

# The peers have wheels for the oldest supported Python, and not all of them for the latest.
.venv/.has-peers: .venv/.has-tests
	.ci/create-oldest-python-venv .venv/bench
	$(UV_INSTALL) --python .venv/bench --editable '.[cpu,plot]' --group bench
	@touch $@

UV_INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 12) and sys.exit("yokecl needs Python 3.12 or newer. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/.has-yokecl: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[io]'
	@touch $@

.venv/.has-tests: .venv/.has-yokecl
	$(BIN)/pip install --quiet --editable '.[test]'
	@touch $@

# A runtime is installed only where no device works: from wheels where there are any, and
# otherwise the distribution's PoCL.
.venv/.has-runtime: .venv/.has-yokecl
	@$(BIN)/yokecl devices >/dev/null 2>&1 || $(MAKE) --no-print-directory $(RUNTIME)
	$(BIN)/yokecl devices >/dev/null
	@touch $@

RUNTIME := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),intel,pocl)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: intel pocl

intel: .venv/.has-yokecl
	@echo "Installing Intel's OpenCL runtime for CPUs into .venv (850 MB installed, proprietary licence)."
	$(BIN)/pip install --quiet --editable '.[cpu]'

pocl:
	@echo "Installing PoCL, an OpenCL runtime for CPUs, with the system's package manager."
	@if command -v apt-get >/dev/null; then \
		$(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq pocl-opencl-icd; \
	elif command -v dnf >/dev/null; then $(SUDO) dnf install -y pocl; \
	elif command -v pacman >/dev/null; then $(SUDO) pacman -S --needed --noconfirm pocl; \
	else echo "Install PoCL or your GPU's OpenCL driver, then run make again." >&2; exit 1; fi
