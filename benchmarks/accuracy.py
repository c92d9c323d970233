"""Five-fold CRPS and coverage of the default emulator, beside the peers on the same folds.

The peers take about half an hour, so their scores are kept in results/peers.json.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

import emulant as em
from benchmarks import common, reference
from emulant.gp.held_out import normal_crps as crps

PEERS = ("Reference", "GPyTorch", "Surmise")
KEPT = Path("results/peers.json")


def peer_crps(peer, name, ensemble):
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    if (key := f"{peer} {name}") not in kept:
        inputs, values = common.arrays(ensemble)
        total = 0.0
        for train, held in common.folds(len(inputs)):
            mean, sd = getattr(reference, peer)(inputs[train], values[train]).predict(inputs[held])
            total += crps(values[held] - mean, sd).mean() * len(held)
        kept[key] = total / len(inputs)
        KEPT.parent.mkdir(exist_ok=True)
        KEPT.write_text(json.dumps(kept, indent=1))
    return kept[key]


def our_scores(ensemble):
    """Return the CRPS, the coverage, and the lowest coverage in a quarter of any axis."""
    total, hits = 0.0, 0
    for train, held in common.folds(ensemble.sizes["run"]):
        emulator, truth = em.fit(ensemble.isel(run=train)), ensemble.isel(run=held)
        (name,) = emulator.outputs
        prediction = emulator.predict(truth)
        error, sd = truth[name] - prediction[name], prediction[f"{name}_sd"]
        total += np.nanmean(crps(error.to_numpy(), sd.to_numpy())) * len(held)
        hits = hits + (abs(error) <= 1.96 * sd).where(sd > 0).sum("run", min_count=1).to_numpy()
    share = hits / ensemble.sizes["run"]
    quarters = [
        np.nanmean(quarter)
        for axis, size in enumerate(share.shape)
        for quarter in np.array_split(share, min(4, size), axis)
    ]
    return total / ensemble.sizes["run"], np.nanmean(share), np.nanmin(quarters)


def rows(names):
    ratios = []
    for name in names:
        ensemble = common.load(name)
        ours, coverage, worst = our_scores(ensemble)
        peers = [peer_crps(peer, name, ensemble) for peer in PEERS]
        ratios.append(ours / min(peers))
        yield name, ours, *peers, ratios[-1], f"{coverage:.1%}", f"{worst:.1%}"
    yield "geometric mean", "", "", "", "", common.geometric_mean(ratios), "", ""


def main():
    warnings.simplefilter("ignore", em.EmulantWarning)
    header = ["Set", "emulant", "scikit-learn", "GPyTorch", "surmise", "Ratio to best"]
    names = sys.argv[1:] or [*common.REAL, *common.SYNTHETIC]
    common.table([*header, "Coverage", "Worst quarter"], rows(names))


if __name__ == "__main__":
    main()
