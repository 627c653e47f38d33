"""The trials, statistics and plots with which `compare` evaluates policies, budgets, baselines and experiments."""
