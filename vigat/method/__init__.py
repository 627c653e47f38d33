"""The components of the Gated-ViGAT paper: the graph head, the frame selection policies and the gates."""
