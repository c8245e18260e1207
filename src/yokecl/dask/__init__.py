"""A launch as a lazy Dask array. Needs the `dask` extra."""

from yokecl.dask.graph import OUT, launch

__all__ = ["OUT", "launch"]
