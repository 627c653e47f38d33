"""Feature encoders: backbones, detectors and motion descriptors, with their weights and their runtime."""
