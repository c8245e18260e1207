"""A clock that modelled kernels advance, so that a busy host does not change who finishes first."""

import threading

_PATIENCE = 0.25
"""Real seconds after which a device that has started nothing is taken to have no more work."""


class Clock:
    """Has `time`'s `perf_counter`. It moves only when every device is at work or has stopped."""

    def __init__(self, devices):
        self.longest = 0.0
        """The longest that one kernel has run."""
        self._now, self._devices = 0.0, set(devices)
        self._ends, self._resting = {}, set()
        self._changed = threading.Condition()

    def perf_counter(self):
        self._now += 1e-6
        return self._now

    def run(self, device, seconds):
        with self._changed:
            self.longest = max(self.longest, seconds)
            end, me = self._now + seconds, object()
            self._ends[me] = end, device
            self._resting.discard(device)
            self._changed.notify_all()
            while self._missing() or end > min(each for each, _ in self._ends.values()):
                if not self._changed.wait(_PATIENCE):
                    self._resting |= self._missing()
                    self._changed.notify_all()
            self._now = max(self._now, end)
            del self._ends[me]
            self._changed.notify_all()

    def _missing(self):
        return self._devices - self._resting - {device for _, device in self._ends.values()}
