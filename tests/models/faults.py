"""Faults for a modelled driver to suffer."""

import collections
import threading
from dataclasses import dataclass

import pyopencl as cl

CALLS = ("context", "queue", "build", "allocate", "argument", "enqueue", "copy", "map", "wait")
"""The call itself returns an error. A "wait" does so although the commands have succeeded."""
COMMANDS = ("kernel", "transfer")
"""The command is accepted, takes effect in part and fails, which shows when it is waited for."""
KINDS = (*CALLS, *COMMANDS, "first use")


@dataclass
class Fault:
    kind: str
    after: int = 0
    """How many of its kind succeed first."""
    times: float = 1
    device: object = None
    """The `DeviceModel` that suffers it; None for any."""
    code: int = cl.status_code.INVALID_OPERATION
    aftermath: str = "queue"
    """What fails with a command: "nothing" else, the rest of its "queue", or its "context"."""


class Faults:
    def __init__(self):
        self.planned = []
        self.struck = []
        self.chances = collections.Counter()
        """By kind, how many calls could have suffered one."""
        self._lock = threading.RLock()

    def add(self, *args, **keywords):
        self.planned.append(Fault(*args, **keywords))

    def strike(self, kind, device):
        """The fault that this call suffers, if any."""
        with self._lock:
            self.chances[kind] += 1
            for fault in self.planned:
                if fault.kind == kind and fault.device in (None, device) and fault.times:
                    if not fault.after:
                        fault.times -= 1
                        self.struck.append(kind)
                        return fault
                    fault.after -= 1
        return None
