"""What an exact posterior covers on UVic when the truths are the runs inside the design.

The observations are drawn from the emulator itself, so its likelihood is right by construction. The
posterior is a weighted grid, with no sampler.
"""

import numpy as np
from scipy.special import softmax
from scipy.stats import qmc

import emulant as em
from benchmarks.recovery import load
from emulant.calibration.adjustments.inflation import inside_first

REPEATS, GRID = 5, 2**16


def main():
    ensemble, run, spread = load("uvic")
    emulator, sd, rng = em.fit(ensemble), 0.1 * spread, np.random.default_rng(0)
    design, names = emulator.design, emulator.space.names
    grid = qmc.scale(qmc.Sobol(len(names), rng=rng).random(GRID), design.min(0), design.max(0))
    moments = emulator[run.name].model.in_batches(grid)
    order, ends = inside_first(design, np.arange(len(design)))
    ranks = []
    for truth in np.tile(design[order[ends == 0]], (REPEATS, 1)):
        drawn = emulator.draw(dict(zip(names, truth, strict=True)), rng=rng)[run.name]
        observed = run.copy(data=rng.normal(drawn.squeeze(), sd))
        stream = em.Stream(run.name, observed, sd=sd, discrepancy=None, inflation=1)
        (likelihood,) = em.Problem.of(emulator, stream).solvers
        ranks.append(softmax(likelihood.log_likelihood(*moments, grid[:, :0])) @ (grid < truth))
    held = abs(np.array(ranks) - 0.5) < 0.45
    print(f"90% intervals hold {held.mean():.1%} of the truths, in {len(held)} calibrations.")


if __name__ == "__main__":
    main()
