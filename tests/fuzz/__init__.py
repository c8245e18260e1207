"""Random kernels that test the analysis and, in `differential`, the generated code."""
