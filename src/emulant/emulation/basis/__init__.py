"""The default emulator: processes for principal components or wavelets."""
