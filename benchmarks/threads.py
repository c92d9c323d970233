"""Seconds against the number of threads, up to the machine's cores.

Each is the median of three, after a first call, with the numbers of threads taken in turn.
"""

import os

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import common, scaling, sizes

EMULATOR = ["fit", "validate", "predict, 1,000 inputs", "sensitivity"]
CASES = {
    "200 x 1,000": ({}, [*EMULATOR, "calibrate", "project"]),
    "500 x 200,000": ({"runs": 500, "cells": 200_000}, EMULATOR),
    "3,000 x 1,000": ({"runs": 3000}, EMULATOR),
}


def seconds(step, threads):
    with threadpool_limits(threads):
        return sizes.seconds(step)


def rows(counts):
    for title, (size, names) in CASES.items():
        with sizes.case(sizes.USUAL | size) as c:
            steps = scaling.steps(c)
            for name in names:
                steps[name]()
                rounds = [[seconds(steps[name], count) for count in counts] for _ in range(3)]
                yield title, name, *np.median(rounds, axis=0)


def main():
    counts = [count for count in (1, 2, 4, 16) if count <= os.cpu_count()]
    common.table(["Runs x cells", "Step", *(f"{count} threads" for count in counts)], rows(counts))


if __name__ == "__main__":
    main()
