"""The passes. Each takes a `Module` and returns a new one; `compiler.pipeline` orders them."""
