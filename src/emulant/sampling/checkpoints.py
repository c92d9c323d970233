"""The state of a run, and its file."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from emulant.errors import InputError
from emulant.files import replacing
from emulant.sampling.importance import Importance
from emulant.sampling.kernels import Adaptive, Proposal, Sampler
from emulant.sampling.moves import Trace
from emulant.sampling.target import Target


@dataclass
class Run:
    """A run between two sweeps.

    `traces` begins with the point where this round started, and the round is next judged when each
    chain has `goal` draws. Each chain has taken `spent` steps, `discarded` of them earlier.
    `unconfirmed` is the probability of the modes that only one search found.
    """

    kernel: Sampler
    traces: list[Trace]
    goal: int
    spent: int = 0
    discarded: int = 0
    unconfirmed: float = 0.0

    def save(self, path: Path, target: Target, rng: np.random.Generator) -> None:
        """Write plain arrays, in such a way that an interruption leaves the earlier file whole."""
        trace = Trace.join(self.traces)
        counts = [self.goal, self.spent, self.discarded, self.unconfirmed]
        state = json.dumps([counts, rng.bit_generator.state], default=np.ndarray.tolist)
        own: dict[str, Any] = {
            "state": state,
            "last": target.values(trace.z[-1]),
            **trace._asdict(),
        }
        own |= self.kernel.arrays()
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **own)

    @classmethod
    def load(
        cls, path: Path, own: Proposal | None, target: Target, rng: np.random.Generator
    ) -> "Run":
        """Read a run of this target, with any `own` proposal, and put `rng` back where it was."""
        try:
            with np.load(path) as file:
                trace = Trace(*(file[name] for name in Trace._fields))
                counts, rng.bit_generator.state = json.loads(file["state"].item())
                default = Importance if "efficiency" in file else Adaptive
                kernel, last = own or default.restored(file), file["last"]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{path} is not a checkpoint of this sampler. Give another file name."
            ) from None
        if not (
            last.shape[1] == target.p
            and np.allclose(target.values(trace.z[-1]), last, rtol=1e-9, atol=0)
            and np.allclose(target.log_density(trace.z[-1]), trace.log_density[-1], 1e-9, 1e-6)
        ):
            raise InputError(
                f"{path} was written for another density, prior or start. "
                "Give another file name, or delete it to start again."
            )
        return cls(kernel, [trace], *counts)
