"""The JSON file of one machine's results.

`machine` describes the hardware and the software. `cases` has, by case name, the tuned `seconds` of
each contender, yokecl's `first_launches`, and the `failures`. `sections` has, by section name, the
`rows` of its table and its `failures`. A new measurement replaces a whole case or section, so the
times in one row always come from one run.
"""

import json
from pathlib import Path
from typing import Any

from benchmarks.contenders import is_peer

type Results = dict[str, Any]

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def load_results(path: Path) -> Results:
    """The results in `path`."""
    return json.loads(path.read_text())


def save_results(results: Results, path: Path) -> None:
    """Replace `path` atomically, with times rounded to four significant digits."""
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(json.dumps(rounded, indent=1) + "\n")
    temporary_path.replace(path)


def merge_results(earlier: Results, later: Results) -> Results:
    """The cases and sections of both, those of `later` taking precedence."""
    if earlier["machine"]["devices"] != later["machine"]["devices"]:
        raise ValueError(
            f"cannot merge results of the devices {later['machine']['devices']}"
            f" into those of {earlier['machine']['devices']}"
        )
    return later | {key: earlier[key] | later[key] for key in ("cases", "sections")}


def find_fastest_peer(seconds: dict[str, float]) -> str | None:
    """The name of the peer with the shortest time in a case's `seconds`."""
    return min(filter(is_peer, seconds), key=seconds.__getitem__, default=None)
