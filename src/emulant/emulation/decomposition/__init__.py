"""What a fit learns of an output first: its components, and its failed runs and gaps."""
