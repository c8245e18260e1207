"""The one printer of OpenCL C. Drivers compile its output, and nothing else of a `Module`."""

from yokecl.compiler.codegen.statements import PrintedModule, print_module

__all__ = ["PrintedModule", "print_module"]
