"""Which words of a pair translate each other."""
