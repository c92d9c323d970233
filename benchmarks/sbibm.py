"""The inference tasks of Lueckmann et al. (2021): their data, and their score of a posterior."""

import numpy as np
import pandas as pd

from benchmarks.common import data_folder


def task(name):
    """Yield each observation of a task, as an array, with a table of its reference draws."""
    folder = data_folder() / "sbibm"
    observations = pd.read_csv(folder / f"{name}_observations.csv", index_col="observation")
    references = pd.read_csv(folder / f"{name}_reference_draws.csv", index_col=[0, 1])
    for number, values in observations.iterrows():
        yield values.to_numpy(), references.loc[number]


def accuracy(draws, reference, seed=0):
    """Return a classifier's held-out accuracy at telling two samples (n, p) apart. 0.5 is perfect.

    This is the classifier two-sample test, by a network with two layers of 10p units and five
    folds. With 2,000 draws on each side its standard error is 0.008.
    """
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    rng, count = np.random.default_rng(seed), min(len(draws), len(reference))
    samples = [rng.permutation(np.asarray(each))[:count] for each in (reference, draws)]
    values = (np.vstack(samples) - samples[0].mean(0)) / samples[0].std(0)
    width = 10 * values.shape[1]
    network = MLPClassifier((width, width), max_iter=10_000, random_state=seed)
    folds = KFold(5, shuffle=True, random_state=seed)
    return float(cross_val_score(network, values, np.repeat([0, 1], count), cv=folds).mean())
