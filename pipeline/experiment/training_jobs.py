"""Where an experiment's classifier or detector is trained: in the command's own process, or on a worker."""

from pipeline.execution.training_pool import TrainingJob
from pipeline.experiment.runner import make_worker_config
from pipeline.experiment.session import Experiment


def run_training_job[Value](experiment: Experiment, job: TrainingJob[Value]) -> Value:
    if experiment.training_pool:
        experiment.workers.check_paths_visible([experiment.index.store.root, experiment.workdir.path])
        return experiment.training_pool.run_job(make_worker_config(experiment), job)
    from vigat.encoders.runtime import get_head_device

    experiment.workers.restore_torch_threads()
    return job(get_head_device(experiment.workers.devices[0]))
