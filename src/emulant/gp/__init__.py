"""Gaussian processes on plain arrays: kernels, the marginal likelihood and prediction."""

STORED: tuple[type, ...] = ()
