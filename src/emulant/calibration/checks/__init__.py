"""Whether a calibration can be trusted: its fit, its doubts, and recovery of known runs."""
