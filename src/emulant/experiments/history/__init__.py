"""History matching: rule out the inputs that cannot match the observations, wave by wave.

- `targets` says how far a prediction is from each observation, and `wave` sums that up.
- `region` samples the inputs that no wave rules out.
- `diagnosis` says which observations cannot be matched, and which conflict.
- `matching` puts those together, and `labels` and `pairs` make the result.
"""

from emulant.experiments.history.matching import HistoryMatch, history_match

__all__ = ["HistoryMatch", "history_match"]
