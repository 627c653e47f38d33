"""`sweep`: every combination of some settings' values, each in a workdir of its own, over one cache."""
