"""Runs tasks in worker processes, so that a driver's crash or hang costs only one task."""

import multiprocessing
import os
import queue
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

TASK_TIMEOUT_SECONDS = 120


def run_tasks(function, tasks, handle_result, handle_crash, job_count, seconds):
    """Calls `handle_result(function(task))`, or `handle_crash(task, reason)`, for each task.

    No task starts after `seconds`.
    """
    deadline, pending = time.monotonic() + seconds, queue.SimpleQueue()
    for task in [*tasks, *[None] * job_count]:
        pending.put(task)

    def run_process():
        """Returns whether the process crashed."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            process_id = executor.submit(os.getpid).result()
            while time.monotonic() < deadline and (task := pending.get()) is not None:
                try:
                    handle_result(executor.submit(function, task).result(TASK_TIMEOUT_SECONDS))
                except (TimeoutError, BrokenProcessPool) as error:
                    if isinstance(error, TimeoutError):
                        os.kill(process_id, signal.SIGKILL)
                    handle_crash(
                        task, "timed out" if isinstance(error, TimeoutError) else "crashed"
                    )
                    return True
        return False

    def run_job(_):
        while run_process():
            pass

    with ThreadPoolExecutor(job_count) as threads:
        list(threads.map(run_job, range(job_count)))
