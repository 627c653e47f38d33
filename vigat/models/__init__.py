"""A trained model: its classifier and gates, its file, and the gated loop that runs it."""
