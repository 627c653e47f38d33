"""Encoders of events in the formats of `convert`. Each takes `videos.AnnotatedVideo`s and returns a file's bytes."""
