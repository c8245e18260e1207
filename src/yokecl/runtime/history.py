"""What the plans of one launch have in common: each `part` of it has a plan of its own."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from yokecl.compiler.results import Variant
from yokecl.driver.builds import Build


class Compiled(NamedTuple):
    """A `Variant`, built for one device."""

    build: Build
    variant: Variant


@dataclass
class History:
    """How often a launch with these very numbers has run, and what was compiled for it."""

    launches: int = 0
    spent: float = 0.0
    """Seconds."""
    seated: set[int] = field(default_factory=set)
    """The members whose general kernel is compiled."""
    variants: dict[tuple[int, int], Compiled | None] = field(default_factory=dict)
    """By device and `Choice.special`. None if there is none to have."""
    building: set[object] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)
