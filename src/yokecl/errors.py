"""The exceptions that yokecl raises."""


class Error(Exception):
    """Base of every yokecl exception."""


class BuildError(Error):
    """The source does not compile. The message holds the compiler's log."""


class ArgumentError(Error, ValueError):
    """A call is wrong. Nothing has run, and no array has changed."""


class BoundsError(Error, IndexError):
    """A kernel accessed an array out of bounds.

    Such stores were dropped and such loads gave zero. Every work-item has run, once, and the
    results are in the arrays. `name` is the parameter or variable, `line` is in the kernel's
    source, and `index` is one offending element of the flattened array.
    """

    name: str = ""
    line: int = 0
    index: int = 0


class DeviceError(Error):
    """No device is usable, or a launch could not be finished.

    After an unfinished launch, `done` lists the runs of global ids along dimension `axis` whose
    results are in the arrays, and `doubtful` those that may have taken effect in part. The
    other ids are safe to run again, though what they only overwrite may hold anything.
    """

    axis: int = 0
    done: tuple[range, ...] = ()
    doubtful: tuple[range, ...] = ()


class CapacityError(ArgumentError, DeviceError):
    """A launch neither fits a device nor splits into parts that do. Nothing has run."""
