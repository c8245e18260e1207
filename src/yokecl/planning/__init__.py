"""Cuts, transfers and who takes the next slab: values in, values out, no hardware."""
