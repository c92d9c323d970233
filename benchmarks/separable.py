"""The time to fit the separable emulator, and how it grows with the cells and the runs."""

import emulant as em
from benchmarks import common


def rows():
    sets = {"uvic": common.load("uvic")}
    for shape in ((4, 5), (40, 25), (100, 100), (400, 250)):
        sets[f"waves, {shape[0]} x {shape[1]}"] = common.waves(306, 3, shape)
    sets["waves, 20 x 10"] = common.waves(2000, 5, (20, 10))
    for name, ensemble in sets.items():
        runs, cells = common.arrays(ensemble)[1].shape
        repeats = 3 if runs < 1000 else 1
        seconds = common.timed(lambda e=ensemble: em.fit(e, method="separable"), repeats)[0]
        yield name, runs, cells, seconds, 1000 * seconds / cells


def main():
    common.table(["Data", "Runs", "Cells", "Fit, s", "ms per cell"], rows())


if __name__ == "__main__":
    main()
