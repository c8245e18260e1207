"""The `yokecl` command."""

from yokecl.cli.app import main

__all__ = ["main"]
