"""From a kernel's IR and a launch's numbers to the bytes that each slab accesses."""
