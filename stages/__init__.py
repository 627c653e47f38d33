"""The stages of the pipeline. Each reads the cache, calls `vigat`, and writes its results."""
