"""What a posterior implies for any output, in the simulator or in reality.

- `projecting` is the public function, and `summary` turns its draws into quantiles.
- `inputs` gives the emulator's inputs at each draw and each setting.
- `mixture` draws the output there, from each regime's `values`, with the errors of `emulated` and
  `discrepancy`.
- `conditioning` and `measurements` condition those errors on a stream's residuals.
"""

from emulant.calibration.projections.projecting import project

__all__ = ["project"]
