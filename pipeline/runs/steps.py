"""The steps that `run`, `sweep`, `infer` and the training commands share."""

from pathlib import Path

from pipeline.experiment.detector_screening import screen_detector
from pipeline.experiment.extraction import extract_splits
from pipeline.experiment.session import Experiment
from pipeline.experiment.training import train_experiment
from pipeline.inference.dataset_job import DatasetJob, make_dataset_job
from pipeline.inference.evaluation import build_inference_result
from pipeline.inference.job import JobRequest, run_job
from pipeline.inference.prediction_files import PredictionFiles
from pipeline.output.clips import ClipDirectory
from pipeline.output.summary import list_event_classes
from pipeline.run_stats import Result
from pipeline.runs.log import append_record, iter_latest_records
from pipeline.runs.records import build_run_record
from pipeline.runs.tensorboard import write_training_scalars
from stages.infer import ModelFile
from vigat.inference.options import InferenceOptions


def has_validation_split(experiment: Experiment) -> bool:
    return any(video.split == "val" for video in experiment.dataset.videos)


def extract_before_training(experiment: Experiment) -> None:
    """Extract the training split, and the validation clips, so that training can exclude their near-duplicates."""
    screen_detector(experiment)
    extract_splits(experiment, "train")
    if has_validation_split(experiment) and not experiment.dataset.trains_detector:
        extract_splits(experiment, "val")


def _has_training_record(run_log: Path, model_file: ModelFile) -> bool:
    return any(
        record["kind"] == "train" and isinstance(model, dict) and model.get("sha256") == model_file.digest
        for record in iter_latest_records(run_log)
        if (model := record.get("model"))
    )


def train_and_record(experiment: Experiment, with_gates: bool) -> Result:
    """Bring the model up to date, and return the result of `train-gates`.

    An up-to-date model gets a record only if it has none, as when a command was killed just after saving it.
    """
    workdir = experiment.workdir
    screen_detector(experiment)
    with write_training_scalars(workdir.tensorboard):
        result = train_experiment(experiment, with_gates)
    model_file = ModelFile.from_path(workdir.model)
    if result["trained"] or not _has_training_record(experiment.run_log, model_file):
        record = build_run_record(
            experiment, "train", result, split="train", model_file=model_file, recipe=experiment.recipe, options={}
        )
        append_record(experiment.run_log, record)
    return result


def evaluate_and_record(job: DatasetJob, files: PredictionFiles, clip_directory: ClipDirectory | None) -> Result:
    """Run `job`, and return the result of `infer`. `clip_directory` is that of --cut."""
    if clip_directory:
        clip_directory.check_labels(list_event_classes(job.info))
    rows = run_job(job, "infer")
    result = build_inference_result(job, rows, files, clip_directory)
    if job.info.segment_detector:  # the only measure of cost for imported features
        result["rows_read"] = sum(sum(row.get("rows_read", {}).values()) for row in rows.recordings or rows.clips)
    inference_options = job.request.options
    options = {
        "gates": inference_options.gated,
        "window": inference_options.window,
        "unknown": inference_options.false_reject_percent,
        "labels": job.request.labels,
        **job.experiment.options.operating_point._asdict(),
    }
    record = build_run_record(
        job.experiment,
        "evaluate",
        result,
        split=job.request.split,
        model_file=job.model.file,
        recipe=job.info.recipe,
        options=options,
    )
    append_record(job.experiment.run_log, record)
    return result


def evaluate_validation_split(experiment: Experiment, clip_directory: ClipDirectory | None = None) -> Result:
    job = make_dataset_job(experiment, JobRequest(InferenceOptions(), split="val"))
    return evaluate_and_record(job, PredictionFiles(job, "val", list_failures=False), clip_directory)
