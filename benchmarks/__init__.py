"""yokecl beside its peers, host array to host array. See docs/performance.md."""
