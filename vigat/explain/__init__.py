"""Explanations of a prediction: attribution, spatial saliency, object names, and faithfulness metrics."""
