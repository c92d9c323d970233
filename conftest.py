"""Settings for the tests, and for the examples in docstrings, which pytest runs beside them."""

import os

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # Every core already has a worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def examples_run_in_an_empty_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
