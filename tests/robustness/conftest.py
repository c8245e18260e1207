import contextlib

import pytest

from tests.models.machine import Machine


@pytest.fixture
def machine():
    """Enters a modelled machine of some platforms. The test fails if it breaks a rule."""
    with contextlib.ExitStack() as stack:
        yield lambda *platforms: stack.enter_context(Machine(*platforms))
