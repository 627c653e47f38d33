"""A job on a dataset's videos. It runs on the Dask workers, which read and fill the cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from pipeline.annotations.cells import split_at_separators
from pipeline.datasets import Video
from pipeline.experiment.extraction import get_split_videos
from pipeline.experiment.feature_catalog import FeatureCatalog
from pipeline.experiment.plan import resolve_videos
from pipeline.experiment.recordings import get_split_recordings, resolve_with_durations
from pipeline.experiment.revisions import pin_revisions
from pipeline.experiment.runner import run_task
from pipeline.experiment.session import Experiment, ExternalModel, open_experiment
from pipeline.experiment.untrimmed import resolve_grid_videos
from pipeline.experiment.workdir import Workdir
from pipeline.inference.archives import Archive, KeyedSection, may_join_files
from pipeline.inference.job import InferenceJob, JobRequest, SectionSet, VideoSet, resolve_options
from pipeline.inference.models import ResolvedModel, resolve_model_file, resolve_workdir_model, save_zero_shot_model
from pipeline.options import Options
from pipeline.run_stats import RunStats
from stages.infer import InferenceTask
from vigat.encoders.text import parse_class_names
from vigat.errors import VigatError


@dataclass(frozen=True, kw_only=True)
class DatasetJob(InferenceJob):
    experiment: Experiment
    request: JobRequest
    model: ResolvedModel


@contextmanager
def open_dataset_job(options: Options, stats: RunStats, request: JobRequest) -> Iterator[DatasetJob]:
    """Open the workdir and resolve a request in it.

    With --dataset, --model or --labels, the model is external: the workdir's own experiment is left unchanged.
    --budget and --max-drop choose among the model's stored gate thresholds, and are not settings of the experiment.
    """
    gated = request.options.gated
    gate_target = options.gate_target
    if not (gated or gate_target.is_default):
        raise VigatError(f"{gate_target.format_option()} has no effect with --no-gates. Omit one of them.")
    options = replace(options, max_drop=None, budget=None)
    model = None
    external_model = None
    if request.labels is not None:
        external_model = ExternalModel("labels", parse_class_names(split_at_separators(request.labels, ",")))
    elif request.model_file or options.dataset:
        model = resolve_model_file(request.model_file or Workdir(options.workdir).model, gated)
        if model.info.recipe.imported_streams:  # before the list is read, which would fail for lack of video files
            FeatureCatalog.load(Workdir(options.workdir), model.info.recipe)
        external_model = ExternalModel(
            str(model.file.path), model.info.classes, model.info.multilabel, model.info.recipe
        )
    as_unlabelled = not (request.split or request.videos)
    with open_experiment(options, stats, external_model=external_model, as_unlabelled=as_unlabelled) as experiment:
        if external_model and not model:
            model = resolve_model_file(save_zero_shot_model(experiment, external_model.classes), gated)
        model = model or resolve_workdir_model(experiment, gated)
        yield make_dataset_job(experiment, request, model.apply_gate_target(gate_target))


def make_dataset_job(experiment: Experiment, request: JobRequest, model: ResolvedModel | None = None) -> DatasetJob:
    """Resolve a request in an open experiment, by default with the workdir's own model."""
    model = model or resolve_workdir_model(experiment, request.options.gated)
    split = request.split
    scans_all_recordings = model.info.segment_detector and not request.videos
    split_recordings = get_split_recordings(experiment, split) if split or scans_all_recordings else []
    videos = get_split_videos(experiment, split)
    if request.videos:  # with a split, the ids are those of recordings
        split_recordings = [recording for recording in split_recordings if recording.id in request.videos]
        videos = [video for video in videos if (video.listed_name if split else video.id) in request.videos]
    explanation = request.explanation
    if explanation:
        experiment = _pin_detector(experiment)
    # The test split of a dataset of recordings holds the unlabelled files in which events are to be found.
    is_new_input = not (split or request.videos) or (split == "test" and bool(experiment.dataset.recordings))
    clip_task = InferenceTask(
        model.file,
        resolve_options(request, videos, model.info, is_new_input, experiment.options.operating_point),
        explanation and replace(explanation, truth={video.id: video.labels for video in videos}),
    )

    sections: dict[str, list[KeyedSection]] = {}
    archive = Archive(experiment)
    has_new_files = is_new_input and experiment.layout.has_pixels
    if has_new_files:
        videos = archive.drop_unfinished_files(videos)
    experiment.stats.add_videos(videos, {})
    if has_new_files and may_join_files(videos, experiment.config, clip_task.options, model.info):
        videos = archive.join_files(videos)
        if not explanation:  # an explanation covers a whole recording
            sections = archive.split_into_sections(model.info)

    recordings = None
    if split_recordings and model.info.temporal_detector:
        recording_task = InferenceTask(
            model.file,
            replace(clip_task.options, window=None, force_choice=False, as_recordings=True),
            explanation and replace(explanation, faithfulness=False),
        )
        recordings = _resolve_recordings(
            experiment, [recording.to_video(split) for recording in split_recordings], recording_task
        )
    # A segment detector's rows for spans are derived from those of their recordings.
    derived_paths = {video.path for video in recordings.videos} if recordings and model.info.segment_detector else set()
    predicted_videos = [
        video for video in videos if video.id not in sections and not (video.path and video.path in derived_paths)
    ]
    # A stored duration locates a file's pages in the cache, also once the file is gone.
    resolve = resolve_grid_videos if model.info.segment_detector else resolve_videos
    resolved = resolve(experiment, predicted_videos)
    experiment.stats.failed |= resolved.failed
    clips = VideoSet(videos, resolved.items, clip_task)
    return DatasetJob(
        model.info,
        experiment.stats,
        partial(run_task, experiment),
        experiment.config.compute.decode_timeout,
        clips,
        recordings,
        SectionSet.from_sections(sections, clip_task) if sections else None,
        experiment=experiment,
        request=request,
        model=model,
    )


def _resolve_recordings(experiment: Experiment, videos: Sequence[Video], task: InferenceTask) -> VideoSet:
    resolved = resolve_with_durations(experiment, videos)
    experiment.stats.add_recordings(videos, resolved.failed)
    return VideoSet(videos, resolved.items, task)


def _pin_detector(experiment: Experiment) -> Experiment:
    """Return the experiment with a revision for its detector, which explanations use even if the recipe does not."""
    if experiment.recipe.uses_objects or not experiment.layout.has_pixels:
        return experiment
    experiment = replace(experiment, recipe=pin_revisions(experiment.recipe, experiment.index, ["detect"]))
    experiment.register_namespaces(is_explanation=True)
    return experiment
