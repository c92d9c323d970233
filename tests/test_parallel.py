import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import emulant as em
from emulant import parallel
from emulant.emulation import blocks
from emulant.sampling import workers
from tests.calibration.toy import observe, toy


def test_a_team_shares_work_and_keeps_its_order():
    both = threading.Barrier(2, timeout=30)

    def meeting(item):
        both.wait()
        return item, parallel.threads(), parallel.shared(abs, [-1, -2])

    with threadpool_limits(2):
        if parallel.threads() < 2:
            pytest.skip("needs a BLAS with two threads")
        with parallel.team(), parallel.team():
            assert parallel.shared(meeting, "ab") == [("a", 1, [1, 2]), ("b", 1, [1, 2])]
        assert parallel.threads() == 2
        assert set(parallel.shared(lambda _: threading.get_ident(), "abc")) == {
            threading.get_ident()
        }


@pytest.mark.parametrize("items", [[0, 1, 2], [2, 1, 0]])
def test_an_error_on_any_thread_reaches_the_caller(items):
    with threadpool_limits(2), pytest.raises(ZeroDivisionError), parallel.team():
        parallel.shared(lambda item: 1 / item, items)


def test_a_calibration_has_the_same_draws_on_two_threads(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "SHARED_PAIRS", 0)
    monkeypatch.setattr(workers, "DELAY_SECONDS", 0)
    toy().save(tmp_path / "toy.nc")
    stream, draws = em.Stream("y", observe(toy()), sd=0.1), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            emulator = em.load(tmp_path / "toy.nc")
            draws.append(em.calibrate(emulator, stream, rng=0)["posterior"]["a"])
    np.testing.assert_array_equal(*draws)
