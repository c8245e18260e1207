"""Faults, interrupts, processes, threads and long runs."""
