"""Streams as a linear normal model: what each sees of the emulator, and its errors."""
