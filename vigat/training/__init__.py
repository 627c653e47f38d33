"""Training of the graph head, the blend weights, the gates and the temporal detector, and classification metrics."""
