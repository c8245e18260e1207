"""The commands, and what becomes of their failures."""

import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

import yokecl as yk
from yokecl.cli import bench, demo, devices, run
from yokecl.cli.request import UsageError
from yokecl.cli.terminal import say, warn

_EXTRAS = {
    "tifffile": "io",
    "zarr": "io",
    "imagecodecs": "io",
    "dask": "dask",
    "distributed": "dask",
    "locket": "dask",
    "matplotlib": "plot",
}

app = typer.Typer(
    help="Run one OpenCL kernel on every device of this machine.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(devices.devices)
app.command()(demo.demo)
app.command("run", help=run.RUN_HELP)(run.run_or_explain)
app.command("explain", help=run.EXPLAIN_HELP)(run.run_or_explain)
app.command()(bench.bench)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 on success, 2 for a wrong command line, 130 on Ctrl-C, and otherwise 1."""
    # Unwinding, unlike the default, deletes the temporary files of unfinished outputs.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            app(arguments, prog_name="yokecl")
    except yk.Error as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        _fail(f"out of memory: {error}")
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "")
        if extra is None:
            raise
        _fail(f"this needs {error.name}: in yokecl's folder, run pip install '.[{extra}]'")
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _fail(message: str, status: int = 1) -> NoReturn:
    say(message)
    sys.exit(status)
