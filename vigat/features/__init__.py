"""From videos to features: FeatureExtractor plans the streams' frames, has them decoded, and runs the models."""
