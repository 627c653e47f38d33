"""Orchestration: settings, datasets, work planning, Dask execution and reports."""
