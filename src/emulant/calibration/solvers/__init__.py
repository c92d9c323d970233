"""The numbers of `model.py`, computed faster.

- `statistics` reduces a group's values, once, to a few sufficient statistics.
- `projected` is the normal likelihood of those statistics, for many points at once.
- `quadrature` tabulates the error terms' hyperparameters at the `nodes` that matter.
- `choice` lists a group's solvers from fast to exact. If one errs too much, the next is used.
"""
