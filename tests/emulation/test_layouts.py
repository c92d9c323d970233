"""The same numbers as several outputs or as one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import emulant as em

DESIGN = em.design(dict.fromkeys("abc", (0, 1)), 50, rng=0)
POINT = {"a": 0.3, "b": 0.6, "c": 0.5}


def values(cells, noise):
    k, rng = np.linspace(0.2, 1, cells), np.random.default_rng(0)
    a, b, c = (DESIGN[name].values[:, None] for name in "abc")
    smooth = a * k + b * np.sin(4 * k) + 0.3 * np.sin(5 * c * k + 3 * a)
    return smooth + noise * (rng.normal(size=(50, 1)) + rng.normal(0, 0.5, smooth.shape))


def mean_and_covariance(emulator):
    """Those of all the outputs' cells at one input, less the remainder."""
    point, models = emulator.space.encode(POINT), [o.model for o in emulator.outputs.values()]
    mean = np.hstack([model.predict(point)[0][0] for model in models])
    roots = block_diag(*(m.loadings * m.by_weight(m.evaluate(point)[1]).T ** 0.5 for m in models))
    correlation = emulator.error_correlation(list(emulator.outputs))
    return mean, roots.T @ (np.eye(len(roots)) if correlation is None else correlation) @ roots


@pytest.mark.parametrize(("cells", "noise"), [(6, 0.1), (60, 0.2)])
def test_six_outputs_get_the_emulator_of_one(cells, noise, tmp_path):
    y = values(cells, noise)
    parts = {f"y{j}": (("run", "cell"), part) for j, part in enumerate(np.split(y, 6, axis=1))}
    em.fit(DESIGN.assign(parts)).save(tmp_path / "six.nc")
    six, one = em.load(tmp_path / "six.nc"), em.fit(DESIGN.assign(y=(("run", "cell"), y)))
    assert "shares its basis with: y1, y2" in repr(six)
    for found, expected in zip(*map(mean_and_covariance, (six, one)), strict=True):
        assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_the_units_of_a_scalar_do_not_change_the_others():
    runs = DESIGN.assign({f"y{j}": ("run", y) for j, y in enumerate(values(6, 0.1).T)})
    first, second = (em.fit(runs.assign(y0=k * runs["y0"] + k)).predict(POINT) for k in (1, 1e4))
    assert_allclose(first["y3"], second["y3"], rtol=1e-6)


def test_outputs_that_share_a_basis_are_drawn_jointly(seed):
    emulator = em.fit(DESIGN.assign({f"y{j}": ("run", y) for j, y in enumerate(values(6, 0.1).T)}))
    draws = emulator.draw(POINT, 5000, rng=seed).to_dataarray().squeeze()
    covariance = mean_and_covariance(emulator)[1]
    assert_allclose(np.cov(draws), covariance, atol=4 * covariance.max() * (2 / 5000) ** 0.5)


def test_outputs_that_depend_on_different_parameters_stay_apart():
    a, b, c = (DESIGN[name] for name in "abc")
    emulator = em.fit(DESIGN.assign(u=np.sin(9 * a), v=np.sin(9 * b), w=np.sin(9 * c)))
    assert "shares" not in repr(emulator)
