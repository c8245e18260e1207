"""Scratch directories that are removed even if the process is killed.

This file is also the script of the watchdog process, so it imports only the standard library.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BACKUP_NAME = "backup"
"""In a scratch directory: the previous version of a directory that is being replaced."""


@contextmanager
def create_scratch_directory(target: Path) -> Iterator[Path]:
    """A hidden directory beside `target`, and so on the same file system."""
    directory = Path(tempfile.mkdtemp(".partial", ".yokecl-", target.parent))
    watchdog = None
    try:
        # The watchdog reads end-of-file when this process exits, however that happens. In its
        # own session, it does not receive the signals that are sent to this process group.
        watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, directory, target],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        yield directory
    finally:
        remove_scratch_directory(directory, target)
        if watchdog and directory.exists():
            # Windows cannot delete a file while a traceback references its mapping. Keeping the
            # pipe open defers the watchdog's attempt until this process has exited.
            atexit.register(watchdog.poll)
        elif watchdog:
            watchdog.kill()
            watchdog.communicate()


def remove_scratch_directory(directory: Path, target: Path) -> None:
    """Delete `directory`, first restoring `target` if its replacement was interrupted."""
    backup = directory / BACKUP_NAME
    if backup.exists() and not target.exists():
        backup.rename(target)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    os.read(sys.stdin.fileno(), 1)
    remove_scratch_directory(Path(sys.argv[1]), Path(sys.argv[2]))
