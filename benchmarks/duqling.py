"""The default emulator on duqling's test functions, ranked among the published emulators.

    python -m benchmarks.duqling [PART OF A CASE'S NAME ...]

Runs with no noise are scored by CRPS, and noisy ones by the fraction of variance unexplained. Both
are clipped as the published scores are.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import emulant as em
from benchmarks import common

SETTINGS = {"n1000-nsr0": "crps", "n500-nsr0.1": "fvu"}
CLIPPED = (0.001, 1.0)
LEVELS = (np.arange(200) + 0.5) / 200  # The CRPS is twice the quantile loss, averaged over these.


def our_scores(case):
    """Return the CRPS, the fraction of variance unexplained, and the coverage of 95% intervals."""
    data = np.load(common.data_folder() / "duqling" / f"{case}.npz")
    train, test = (pd.DataFrame(data[key]).add_prefix("x") for key in ("x_train", "x_test"))
    emulator = em.fit(em.open_ensemble(train.assign(y=data["y_train"]), list(train)))
    truth = data["y_test"]
    mean = emulator.predict(test)["y"].to_numpy()
    low, high, *quantiles = emulator.quantiles(test, [0.025, 0.975, *LEVELS])["y"].to_numpy()
    errors = truth - np.array(quantiles)
    return {
        "crps": 2 * np.mean(errors * (LEVELS[:, None] - (errors < 0))) / data["scale"],
        "fvu": np.mean((truth - mean) ** 2) / data["total_var"],
        "coverage": np.mean((low <= truth) & (truth <= high)),
    }


def rows(published, score):
    """Yield a row for each case of `published` (cases, methods), and then their summary."""
    ours = pd.Series(np.nan, published.index)
    for case, theirs in published.iterrows():
        start = time.process_time()
        scores = our_scores(case)
        ours[case] = found = float(np.clip(scores[score], *CLIPPED))
        best = theirs.min()
        seconds = time.process_time() - start
        yield case, found, best, theirs.idxmin(), found / best, scores["coverage"], seconds
    ranks = published.assign(emulant=ours).rank(axis=1).mean()
    others = ranks.drop("emulant")
    ratio = common.geometric_mean(ours / published.min(axis=1))
    yield "mean rank; mean ratio", ranks["emulant"], others.min(), others.idxmin(), ratio, "", ""


def main():
    warnings.simplefilter("ignore", em.EmulantWarning)
    published = pd.read_csv(common.data_folder() / "duqling" / "published.csv")
    published = published[published["case"].str.contains("|".join(sys.argv[1:]))]
    for setting, score in SETTINGS.items():
        cases = published[published["case"].str.endswith(setting)]
        if len(cases):
            table = cases.pivot(index="case", columns="method", values=score)
            header = ["Case", f"emulant's {score}", "Best published", "By", "Ratio", "Coverage"]
            common.table([*header, "CPU seconds"], rows(table, score))


if __name__ == "__main__":
    main()
