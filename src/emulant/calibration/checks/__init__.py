"""Whether a posterior can be trusted.

- `verdict` runs the checks, and puts their `findings` into words.
- `hypotheses` say which errors are under test, and `components` which of them the streams share.
  `quantile_residuals` make any family normal.
- `linearised` turns the problem into a `linear_model`, with its `residuals`.
- `predictive` tests each stream, its `regions`, and the streams against each other, on normal
  theory. `monte_carlo` repeats a test that fails, against the errors of `held_out` runs.
- `design` and `raw_runs` compare the posterior with the runs and the priors.
- `outliers` notices a heavy-tailed family that hides a misfit.
- `recovery` calibrates against held-out runs.
"""
