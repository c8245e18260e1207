"""Kernels in the styles that people write, each with a launch."""

from . import algebra, dependent, filters, images, libraries, physics, reductions

EVERYDAY = {
    "image filters": filters.CASES,
    "linear algebra and signals": algebra.CASES,
    "stencils and particles": physics.CASES,
    "reductions and sorting": reductions.CASES,
    "image objects": images.CASES,
    "library styles": libraries.CASES,
}
DEPENDENT = dependent.CASES
CASES = [case for group in EVERYDAY.values() for case in group] + DEPENDENT
