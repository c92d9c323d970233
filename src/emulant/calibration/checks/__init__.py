"""Whether a posterior can be trusted.

- `verdict` runs the predictive checks, and puts what they find into words.
- `predictive` tests each stream, its `regions`, and the streams against each other.
- `linearised` and `residuals` are the linear normal model in which those tests are exact, and
  `error_scales` allows for an emulator that errs more at some inputs than at others.
- `design` and `raw_runs` compare the posterior with the runs and the priors.
- `outliers` notices a heavy-tailed family that hides a misfit.
- `recovery` calibrates against held-out runs.
"""
