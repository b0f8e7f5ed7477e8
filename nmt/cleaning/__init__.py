"""Cleaning a parallel corpus: the cheap checks, a search for misaligned pairs, and the files that result."""
