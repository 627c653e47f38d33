"""`infer`: a split with the workdir's own model, or any videos with any model or with class names alone."""

from pathlib import Path

from cache import compute_fingerprint
from pipeline.experiment.last_inference import LastInference
from pipeline.inference.dataset_job import DatasetJob, open_dataset_job
from pipeline.inference.job import JobRequest
from pipeline.inference.prediction_files import PredictionFiles, make_result_name
from pipeline.options import Options
from pipeline.output.clips import open_clip_directory
from pipeline.run_stats import Result, RunStats
from pipeline.runs.steps import evaluate_and_record
from vigat.errors import VigatError
from vigat.inference.options import InferenceOptions


def run_infer(
    options: Options,
    stats: RunStats,
    split: str | None,
    model: Path | None,
    labels: str | None,
    cut: Path | None,
    window: float | None,
    gated: bool,
    false_reject_percent: float | None = None,
) -> Result:
    clip_directory = open_clip_directory(cut, options.cut_classes)
    is_external = bool(options.dataset or model or labels is not None)
    if options.limit and not is_external:
        raise VigatError("--limit belongs to `extract` or `run`, or goes with --dataset.")
    if not (split or options.dataset):
        split = "val"
    request = JobRequest(InferenceOptions(gated, window, false_reject_percent), model, labels, split)
    with open_dataset_job(options, stats, request) as job:
        name = _make_external_name(job) if is_external else str(split)
        files = PredictionFiles(job, name, list_failures=is_external)
        result = evaluate_and_record(job, files, clip_directory)
        if is_external:
            _save_last_inference(job)
        return result


def _make_external_name(job: DatasetJob) -> str:
    """Return the stem of the prediction files, which differs for each dataset, split, model, labels and region."""
    identity = [job.experiment.scope, job.request.split]
    if job.request.model_file:
        identity.append(job.model.file.digest)
    elif job.request.labels is not None:
        identity.append(
            compute_fingerprint([sorted(job.info.classes), str(job.experiment.layout.namespaces["global"])])
        )
    if region := job.experiment.recipe.frames.region:
        identity.append(str(region))
    return make_result_name(job.experiment.scope, identity)


def _save_last_inference(job: DatasetJob) -> None:
    state = job.experiment.state
    recipe = job.info.recipe.model_copy(update={"frames": job.experiment.recipe.frames})  # it has any --region
    LastInference(
        dataset=str(state.dataset),
        cache=state.cache,
        videos=list(job.clips.videos),
        info=job.info.model_copy(update={"recipe": recipe}),
        window=job.clips.task.options.window,
        model=job.model.file.path,
        recordings=list(job.recordings.videos) if job.recordings else [],
    ).save(job.experiment.workdir)
