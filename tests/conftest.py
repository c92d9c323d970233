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


def seeds():
    """The seeds that EMULANT_SEED names: one, such as 7, or a range, such as 1-20."""
    first, _, last = os.environ.get("EMULANT_SEED", "0").partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.fixture(scope="session", params=seeds(), ids="seed{}".format)
def seed(request):
    """The seed of the statistical tests, which must pass with any."""
    return request.param


def pytest_itemcollected(item):
    if "seed" in getattr(item, "fixturenames", ()):
        item.add_marker("statistical")
