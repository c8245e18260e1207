"""How long Ctrl-C takes to stop a launch: `python -m tests.robustness.interrupts`."""

import argparse
import random
import signal
import statistics
import threading
import time

import numpy as np

import yokecl as yk

SOURCE = """
kernel void churn(global uint *values, int rounds) {
    uint state = get_global_id(0);
    for (int round = 0; round < rounds; round++)
        state = (state ^ (state >> 7)) * 747796405u + 1u;
    values[get_global_id(0)] = state | 1u;
}"""


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def _delay(churn, values, after):
    """Seconds from the signal to the exception, in a launch that would take minutes."""
    pressed = []
    timer = threading.Timer(after, lambda: (pressed.append(time.perf_counter()), press_ctrl_c()))
    timer.start()
    try:
        churn(values.size, values, 20_000)
    except KeyboardInterrupt:
        delay = time.perf_counter() - pressed[0]
    else:
        timer.cancel()
        raise SystemExit("the launch ended before the signal")
    values[:] = 0
    time.sleep(0.3)
    if values.any():
        raise SystemExit("a device wrote to the array after the launch had returned")
    return delay


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10)
    count, draw = parser.parse_args().count, random.Random(0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    values = np.zeros(1 << 26, np.uint32)
    for device in [each for each in yk.devices("all") if not each.simulated]:
        teams = {
            "alone": [device],
            "with a staged twin": [device, device.replace(transfer="staged")],
        }
        for label, team in teams.items():
            churn = yk.Program(SOURCE, devices=team).churn
            churn(1 << 20, values, 1)  # A compiler cannot be interrupted.
            delays = [_delay(churn, values, draw.uniform(0.3, 0.8)) for _ in range(count)]
            print(
                f"{device} {label}: median {statistics.median(delays):.3f} s,"
                f" longest {max(delays):.3f} s, no write afterwards"
            )


if __name__ == "__main__":
    main()
