"""Results go to standard output; progress and remarks go to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich import progress
from rich.console import Console
from rich.table import Table

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Devices = Annotated[
    str | None,
    typer.Option(
        "--devices",
        metavar="SELECT",
        help="gpu, cpu, all, or indices and parts of names with commas between them.",
    ),
]


def console(stderr: bool = False) -> Console:
    """Names of files and devices are text, whatever brackets and colons they hold."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(remark: str) -> None:
    print(f"yokecl: {remark}", file=sys.stderr)


def warn(remark: object) -> None:
    say(f"warning: {remark}")


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def print_table(rows: Iterable[Sequence[str]], headings: Sequence[str] = ()) -> None:
    """Indented. With headings, all columns but the first are numbers."""
    table = Table(box=None, show_header=bool(headings), padding=(0, 0, 0, 2))
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="right" if position else "left")
    for row in rows:
        table.add_row(*row)
    console().print(table)


@contextmanager
def progress_bar(label: str, nbytes: int) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction that is done. Shown only on a terminal."""
    screen = console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=screen,
        transient=True,
        redirect_stdout=False,
        disable=not screen.is_terminal,
    ) as bar:
        task = bar.add_task(label, total=nbytes)
        yield lambda fraction: bar.update(task, completed=fraction * nbytes)
