"""Runs plans: binding, workers, ordering, residency, streams, recovery and reports."""
