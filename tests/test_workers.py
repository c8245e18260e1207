"""Generators that take turns on one thread, while others do the jobs that they yield."""

import threading
import time

import pytest

from yokecl import workers


def test_a_turn_goes_on_only_when_its_jobs_are_done_and_the_others_do_not_wait():
    log, gate = [], threading.Event()

    def slow():
        yield [gate.wait, lambda: log.append("job")]
        log.append("slow")

    def stuck():
        while "slow" not in log:
            yield workers.STUCK
        log.append("stuck")

    def quick():
        yield lambda: False
        log.append("quick")
        gate.set()

    workers.interleave([stuck(), slow(), quick()])
    assert sorted(log[:2]) == ["job", "quick"] and log[2:] == ["slow", "stuck"]


def test_after_an_error_no_job_is_running_when_the_turns_are_closed():
    log, begun = [], threading.Event()

    def lengthy():
        begun.set()
        time.sleep(0.05)
        log.append("job ended")

    def failing():
        begun.wait()
        raise OSError("no such page")

    def turn(job):
        try:
            yield [job]
        finally:
            log.append("closed")

    with pytest.raises(OSError, match="no such page"):
        workers.interleave([turn(lengthy), turn(failing)])
    assert log == ["job ended", "closed", "closed"]
