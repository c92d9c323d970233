"""The runs of a simulator, from however they were saved.

`ensemble.open_ensemble` takes these steps in turn.

1. Parse: `sources` opens one file, and `files` collects one for each run.
2. Name the roles: `ids` finds what tells runs apart, and `parameters` what was varied.
3. Shape: `tabular` arranges rows as runs, and `joining` pairs outputs with parameters.
4. `markers` finds the numbers that stand for a failed run.
"""
