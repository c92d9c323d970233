"""Changes to the stated model that protect its coverage. Each is recorded in the result."""
