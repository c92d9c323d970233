import os

import pytest


@pytest.fixture
def seed():
    """The seed of the statistical tests, which must pass with any EMULANT_SEED."""
    return int(os.environ.get("EMULANT_SEED", 0))
