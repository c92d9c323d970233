import numpy as np
import pytest
from scipy.stats import qmc

import emulant as em
from emulant.emulation.support import Support

REGIONS = {
    "triangle": lambda u: u[:, 0] + u[:, 1] < 1,
    "band": lambda u: abs(u[:, 0] - u[:, 2]) < 0.1,
    "ring": lambda u: abs(np.hypot(u[:, 0] - 0.5, u[:, 1] - 0.5) - 0.44) < 0.06,
    "simplex": lambda u: u.sum(1) < 1.8,
}
FAR = {"triangle": [0.9, 0.9, 0.5, 0.5], "band": [0.8, 0.5, 0.3, 0.5], "ring": [0.5] * 4}


@pytest.mark.parametrize("name", REGIONS)
def test_a_void_is_found_and_the_region_of_the_runs_is_not(name):
    points = np.random.default_rng(0).random((10_000, 4))
    runs, new = np.split(points[REGIONS[name](points)], [150])
    support = Support.of(runs)
    assert support.excludes(np.array([FAR.get(name, [0.8] * 4)])).all()
    assert support.excludes(new).mean() < 0.03


def saltelli(rng):
    first, second = rng.random((2, 30, 4))
    return np.vstack([first, second, *(np.where(each, second, first) for each in np.eye(4))])


@pytest.mark.parametrize(
    "design",
    [
        lambda rng: rng.random((40, 4)),
        lambda rng: qmc.LatinHypercube(4, rng=rng).random(200),
        lambda rng: np.reshape(np.meshgrid(*[[0, 0.1, 0.4, 1]] * 4), (4, -1)).T,
        lambda rng: np.repeat(rng.random((25, 4)), 4, axis=0),
        saltelli,
    ],
    ids=["random", "latin", "factorial", "replicated", "saltelli"],
)
def test_a_design_that_fills_its_box_has_no_void(design):
    rng = np.random.default_rng(1)
    assert not Support.of(design(rng)).excludes(rng.random((2000, 4))).any()


def test_a_prediction_beyond_a_stated_constraint_is_flagged():
    design = em.design({"a": (0, 1), "b": (0, 1)}, 15, constraint="a + b < 1", rng=0)
    emulator = em.fit(design.assign(y=design["a"] - design["b"] ** 2))
    with pytest.warns(em.EmulantWarning, match="1 of 2 inputs .* part of its box with no runs"):
        prediction = emulator.predict({"a": [0.3, 0.7], "b": 0.6})
    assert prediction["outside_design"].values.tolist() == [False, True]
