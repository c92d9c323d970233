"""History matching: rule out the inputs that cannot match the observations, wave by wave.

- `targets` says how far a prediction is from each observation, and `wave` sums that up.
- `region` samples the inputs that no wave rules out.
- `diagnosis` says which observations cannot be matched, and which conflict.
- `findings` puts that, and any other warning, in words.
- `matching` takes a wave with all of these. `result`, `labels` and `pairs` hold what it found.
"""

from emulant.experiments.history.matching import history_match
from emulant.experiments.history.result import HistoryMatch

__all__ = ["HistoryMatch", "history_match"]
