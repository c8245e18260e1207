"""From source text to the IR. The only package that uses libclang."""
