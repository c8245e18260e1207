"""Checks the compiler against random kernels. Exits with 1 if any check fails."""

import argparse
import functools
import math
import sys
import threading
from collections import Counter

from . import campaign, tasks, workers


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    commands = parser.add_subparsers(required=True)
    code = commands.add_parser("code", help="compare the results of the generated kernels")
    code.set_defaults(check=tasks.check_generated_code, batch_size=1)
    code.add_argument("--devices", help="a selector; the first device gives the expected results")
    code.add_argument("--variants", type=int, help="the most to run on each device (default: all)")
    analysis = commands.add_parser("analysis", help="compare the analysis with logged accesses")
    analysis.set_defaults(check=tasks.check_analysis, batch_size=campaign.BATCH)
    analysis.add_argument("--run-every", type=int, default=20, help="also run one seed in so many")
    for command in (code, analysis):
        command.add_argument("--count", type=int, default=1000, help="the number of kernels")
        command.add_argument("--first", type=int, default=0, help="the first seed")
        command.add_argument("--jobs", type=int, default=1, help="the number of processes")
        command.add_argument("--seconds", type=float, default=math.inf, help="a time limit")
    return parser.parse_args()


def main():
    options, totals, lock = parse_options(), Counter(), threading.Lock()

    def record_result(result):
        counts, failures = result
        with lock:
            totals.update(counts, failed=len(failures))
            for failure in failures:
                print(failure, end="\n\n", flush=True)

    def record_crash(seeds, reason):
        record_result(({}, [f"the worker process {reason} on the seeds {list(seeds)}"]))

    seeds, step = range(options.first, options.first + options.count), options.batch_size
    batches = [seeds[start : start + step] for start in range(0, len(seeds), step)]
    check = functools.partial(options.check, options)
    workers.run_tasks(check, batches, record_result, record_crash, options.jobs, options.seconds)
    for outcome, count in sorted(totals.items()):
        print(f"{count:7} {outcome}")
    return bool(totals["failed"])


if __name__ == "__main__":
    sys.exit(main())
