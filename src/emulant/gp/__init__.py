"""Gaussian processes on plain arrays, over the unit box.

- What a process provides: `base`.
- The processes: `process` (exact), `resolutions`, and those that are `wrapped` around another:
  `local` and `single_index`.
- Cheaper approximations for many runs: `nystrom` and `subset`.
- The exact one's covariance: `hyperparameters`, with `kernels`, `anova`, `smoother` and `grids`.
- Fitting it: `sites`, `likelihood`, `hyperpriors`, `search`, `restarts` and `fitting`.
- Choosing a richer one by `held_out` score: `rivals`, `noise` and `cokriging`.
"""

from emulant.gp.anova import AnovaTerms
from emulant.gp.local import LocalVariance
from emulant.gp.resolutions import MultiResolution, Resolutions
from emulant.gp.single_index import SingleIndex
from emulant.gp.smoother import Smoother

# What an emulator's file may hold besides the records of format 1. The names of these classes and
# of their fields are the keys in the file.
STORED = (AnovaTerms, LocalVariance, MultiResolution, Resolutions, SingleIndex, Smoother)
