"""Covariances that are never formed, against their dense matrices."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import emulant as em
from emulant.calibration.algebra import Mapped, draw, independent, matrix, picked
from emulant.calibration.errors.separable import Separable
from emulant.covariance.simple import Dense, LowRank
from emulant.data.operators.linear import LinearMap
from tests.calibration.toy import observe, toy


def parts_of_every_kind(rng):
    linear = LinearMap((sparse.random_array((5, 12), density=0.3, format="csr", rng=rng),))
    root = rng.normal(size=(5, 5))
    return [
        LowRank(rng.normal(size=(2, 5)), 0.5),
        independent(rng.random(5)),
        Mapped(linear, LowRank(rng.normal(size=(1, 12)), rng.random(12))),
        Dense(root @ root.T / 5),
    ]


def test_draws_of_a_sum_have_its_covariance(seed):
    rng, count = np.random.default_rng(seed), 20_000
    parts = parts_of_every_kind(rng)
    wanted = matrix(parts, 5)
    error = np.sqrt((wanted**2 + np.outer(np.diag(wanted), np.diag(wanted))) / count)
    assert (abs(np.cov(draw(parts, 5, count, rng).T) - wanted) < 5 * error).all()


def test_picked_values_keep_their_covariance():
    columns = np.array([0, 3, 4])
    for part in parts_of_every_kind(np.random.default_rng(0)):
        wanted = matrix([part], 5)[np.ix_(columns, columns)]
        assert_allclose(matrix(picked(part, columns, 5), 3), wanted, atol=1e-12)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_a_separable_correlation_is_its_kronecker_product(sizes):
    rng = np.random.default_rng(0)
    factors = [root @ root.T for root in (rng.normal(size=(size, size)) for size in sizes)]
    place = rng.permutation(np.prod(sizes))
    separable, dense = Separable(factors, place), reduce(np.kron, factors)[np.ix_(place, place)]
    weights, vectors = rng.normal(size=(len(place), 3)), separable.eigenvectors()
    assert_allclose(separable.matrix(), dense)
    assert_allclose(separable.between(weights), weights.T @ dense @ weights)
    falling = np.diag(np.linalg.eigvalsh(dense)[::-1])
    assert_allclose(vectors.T @ dense @ vectors, falling, atol=1e-9)


@pytest.mark.parametrize("gaps", [False, True])
def test_every_shape_of_a_discrepancy_is_projected_as_it_is_formed(gaps):
    emulator, rng = toy(), np.random.default_rng(0)
    observed = observe(emulator)
    observed[2, 1] = np.nan if gaps else observed[2, 1]
    (group,) = em.Problem.of(emulator, em.Stream("y", observed, sd=0.1)).groups
    field, weights = group.terms[0], rng.normal(size=(4, group.size))
    assert (field._places is None) == gaps
    projected = field.projected(weights)
    for shape in range(np.prod(field.counts)):
        dense = matrix(field.covariance(1.0, shape), group.size)
        assert np.diag(dense).mean() == pytest.approx(1)
        assert_allclose(projected(shape), weights @ dense @ weights.T, atol=1e-9)
