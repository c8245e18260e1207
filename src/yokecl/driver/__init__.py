"""Discovery, builds, memory and transfers: the only package that imports PyOpenCL."""
