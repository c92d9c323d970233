import numpy as np
import pytest
from numpy.testing import assert_allclose

from emulant.gp.distances import squared_distances
from emulant.gp.kernels import KERNELS


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_a_correlation_with_the_slope_that_it_states(name):
    kernel, r, step = KERNELS[name], np.linspace(0.05, 2, 12), 1e-6
    value, slope = kernel.value_and_slope(r**2)
    change = (kernel.value((r + step) ** 2) - kernel.value((r - step) ** 2)) / (2 * step)
    assert_allclose(value, kernel.value(r**2))
    assert_allclose(slope, -change / r, atol=1e-6)
    assert kernel.value(np.zeros(1)) == 1
    points = np.random.default_rng(0).random((60, min(kernel.max_dimensions, 6)))
    assert np.linalg.eigvalsh(kernel.value(squared_distances(points, points)))[0] > -1e-6


def test_closed_forms():
    r = np.array([0.5, 2.0])
    assert_allclose(KERNELS["gaussian"].value(r**2), np.exp([-1 / 8, -2]))
    assert_allclose(KERNELS["spherical"].value(r**2), [5 / 16, 0])
