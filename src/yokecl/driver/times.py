"""When commands ran, from OpenCL's profiling events."""

from typing import NamedTuple

import pyopencl as cl

from yokecl.driver import api


class Span(NamedTuple):
    """One command or host copy, on the clock of `time.perf_counter`."""

    kind: str
    nbytes: int
    queued: float
    submitted: float
    started: float
    ended: float


class Command(NamedTuple):
    """A completed command whose times have not been asked for. NVIDIA takes 25 microseconds."""

    event: api.Event
    kind: str
    nbytes: int
    moment: float

    def span(self) -> Span:
        """A device's clock has no known zero, but its `queued` is the host's `moment`."""
        stage = cl.profiling_info
        stages = stage.QUEUED, stage.SUBMIT, stage.START, stage.END
        ticks = [self.event.get_profiling_info(each) for each in stages]
        times = (self.moment + max(tick - ticks[0], 0) * 1e-9 for tick in ticks)
        return Span(self.kind, self.nbytes, *times)
