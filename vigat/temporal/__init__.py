"""Events in recordings: the time grid, the temporal detector, decoding and metrics."""
