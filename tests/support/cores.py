"""A limit on the CPU cores of a test's Dask worker, since other tests run on the remaining cores."""

from pipeline.execution import cluster

TASK_THREAD_COUNT = 2


def limit_worker_to_one_core(monkeypatch):
    """Give a local Dask worker one torch thread and one decoder process. It still runs two tasks concurrently."""
    build_worker_specs = cluster.build_worker_specs

    def build_concurrent_specs(devices, _core_count, tls_options):
        return build_worker_specs(devices, TASK_THREAD_COUNT, tls_options)

    monkeypatch.setattr("dask.system.CPU_COUNT", 1)
    monkeypatch.setattr(cluster, "build_worker_specs", build_concurrent_specs)
