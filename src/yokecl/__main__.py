"""`python -m yokecl`."""

from yokecl.cli import main

if __name__ == "__main__":
    main()
