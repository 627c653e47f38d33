"""Inference with the temporal detector in models of release 0.2.0, which labels each grid point. None is trained."""
