import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from emulant.gp.products import plus_product, times_triangle

COUNTS, SIZES, ORDERS = st.integers(0, 9), st.integers(1, 9), st.sampled_from("CF")


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("transposed", [True, False])
@given(count=COUNTS, size=SIZES, order=ORDERS)
def test_a_triangular_product_is_numpys(lower, transposed, count, size, order):
    rng = np.random.default_rng(0)
    rows, full = rng.normal(size=(count, size)), rng.normal(size=(size, size))
    triangle = np.tril(full) if lower else np.triu(full)
    found = times_triangle(rows.copy(order), full.copy(order), lower=lower, transposed=transposed)
    assert_allclose(found, rows @ (triangle.T if transposed else triangle), atol=1e-12)


@given(count=COUNTS, size=SIZES, inner=SIZES, order=ORDERS, single=st.booleans())
def test_an_added_product_is_numpys(count, size, inner, order, single):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(count, inner)), rng.normal(size=(size, inner))
    total = rng.normal(size=(count, size)).astype(np.float32 if single else float)
    found = plus_product(total.copy(order), left.copy(order), right.copy(order))
    assert_allclose(found, total + left @ right.T, atol=1e-12)
