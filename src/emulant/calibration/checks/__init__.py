"""Whether a posterior can be trusted.

- `verdict` runs the checks, and puts their `findings` into words.
- `hypotheses` say which errors are under test. `quantile_residuals` make any family normal, and
  `error_scales` allow for an emulator that errs more at some inputs than at others.
- `predictive` tests each stream, its `regions`, and the streams against each other.
- `linearised` and `residuals` are the linear normal model in which those tests are exact.
- `design` and `raw_runs` compare the posterior with the runs and the priors.
- `outliers` notices a heavy-tailed family that hides a misfit.
- `recovery` calibrates against held-out runs.
"""
