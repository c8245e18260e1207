"""Arrays and kernel source on disk.

`import yokecl` loads this module, so it imports no file format's library.
"""

from yokecl.files.mapped import memmap

__all__ = ["memmap"]
