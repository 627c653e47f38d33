"""The one path from a command to prediction rows, shared by `predict`, `infer`, `explain` and `run`.

1. The command describes what it was asked in a JobRequest (job.py).
2. file_job.py, for files given by name, or dataset_job.py, for a dataset, resolves the request into an InferenceJob.
   The first runs in this process with no cache, and the second on Dask workers over the cache.
3. `run_job` (job.py) runs the job's InferenceTask (stages/infer.py) on the videos, and returns their rows.
4. evaluation.py scores the rows.
"""
