import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, named by EMULANT_DATA."""
    folder = Path(os.environ.get("EMULANT_DATA", ""))
    if not (folder / "uvic").is_dir():
        pytest.skip("needs the public data sets: set EMULANT_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def seed():
    """The seed of the statistical tests, which must pass with any EMULANT_SEED."""
    return int(os.environ.get("EMULANT_SEED", 0))
