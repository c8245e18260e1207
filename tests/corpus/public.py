"""Runs a case through yokecl's public interface."""

import yokecl as yk

from .case import Scratch


def teams_of(device):
    """Weighted teams in which one device plays every part."""
    staged = device.replace(transfer="staged")
    teams = {"shared": [device, device], "staged": [staged, staged], "mixed": [device, staged] * 2}
    return {name: weighted(team) for name, team in teams.items()}


def weighted(team):
    return [member.replace(weight=2 - index % 2) for index, member in enumerate(team)]


def run_on(team, case, arguments=None):
    """The report of one launch, and the arguments after it."""
    arguments = arguments or case.fresh_arguments()
    passed = [yk.Local(each.nbytes) if isinstance(each, Scratch) else each for each in arguments]
    kernel = yk.Program(case.source, options=case.options, devices=team)[case.name]
    return kernel(case.size, *passed, local_size=case.local, global_offset=case.offset), arguments
