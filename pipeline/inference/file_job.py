"""A job on files given by name. It runs in this process, with no cache and no cluster."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tqdm import tqdm

from pipeline.annotations.cells import split_at_separators
from pipeline.config import Config, apply_inference_overrides, merge_settings, read_overrides
from pipeline.datasets import Video
from pipeline.datasets.file_listing import scan_directory_tree
from pipeline.execution.cluster import choose_devices
from pipeline.execution.shared_decoders import get_shared_decoders
from pipeline.execution.worker import ShardTask
from pipeline.experiment.detector_results import report_thresholds
from pipeline.experiment.diagnostics import describe_model_problems
from pipeline.experiment.file_joiner import FileJoiner
from pipeline.experiment.session import apply_options, load_config
from pipeline.experiment.workdir import Workdir
from pipeline.inference.archives import join_videos, may_join_files
from pipeline.inference.job import InferenceJob, JobRequest, VideoSet, resolve_options
from pipeline.options import Options
from pipeline.run_stats import RunStats
from stages.infer import InferenceTask
from stages.layout import KeyedVideo
from vigat.encoders.device_errors import translate_device_errors
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError
from vigat.features.batching import iter_video_batches
from vigat.imported import NEEDS_IMPORT_MESSAGE
from vigat.models.model import Model
from vigat.streams import make_zero_shot_recipe
from vigat.video import Clip, DecoderPool
from vigat.video.joined import is_joined
from vigat.video.source import Failure, VideoSource


class LocalRunner(NamedTuple):
    """A TaskRunner for files in this process. A video's key is its id."""

    pretrained: Pretrained
    decoders: DecoderPool
    stats: RunStats

    def __call__(
        self, items: Sequence[KeyedVideo], task: ShardTask, title: str, paths: Sequence[Path], frames_per_video: int
    ) -> Iterator[dict[str, Any]]:
        sources = (VideoSource(item.clip, item.id) for item in items if item.clip)
        with tqdm(total=len(items), desc=title, unit="video", delay=5, mininterval=1) as progress:
            for batch, extractor in iter_video_batches(sources, self.pretrained, self.decoders):
                with translate_device_errors():
                    results = {source.id: result for source, result in task(batch, extractor).items()}
                failed = {id: result.reason for id, result in results.items() if isinstance(result, Failure)}
                self.stats.failed |= failed
                progress.update(len(batch))
                yield {id: result for id, result in results.items() if id not in failed}


@contextmanager
def open_file_job(options: Options, stats: RunStats, request: JobRequest) -> Iterator[InferenceJob]:
    """Resolve a request whose `videos` are paths of files or directories."""
    device = _choose_device(options)
    gate_target = options.gate_target
    options = replace(options, max_drop=None, budget=None)  # as settings, they would conflict with the model's
    stats.interrupt_message = "`infer --dataset DIRECTORY` labels videos in a way that resumes."
    workdir = Workdir(options.workdir)
    # These are the settings of `infer --dataset`: the workdir's, without those for the length of its own videos.
    state = apply_options(options, workdir.load_state()).model_copy(update={"long_videos": None})
    config = load_config(options, state)
    stats.max_failed = config.dataset.max_failed
    runtime = Runtime.choose(device, config.compute.precision, config.compute.batch, bool(config.compute.compile))
    model, pretrained = _load_model(options, request, config, runtime)
    model.apply_gate_target(gate_target)
    if gate_target.budget:  # it may be outside the model's range of costs
        stats.add_warnings(describe_model_problems(model.info))
    videos = [Video(path, os.path.abspath(path), "test", (), path) for path in _list_video_files(request.videos)]
    stats.add_videos(videos, {})
    report_thresholds(stats, model.info, options.operating_point)
    task = InferenceTask(
        model.prepare_for_inference(runtime.device, runtime.dtype),
        resolve_options(request, videos, model.info, is_new_input=True, operating_point=options.operating_point),
        request.explanation,
    )
    decoders = get_shared_decoders(config.compute.decode_timeout)
    runner = LocalRunner(pretrained, decoders, stats)
    with TemporaryDirectory(prefix="vigat-joined-") as directory:
        if may_join_files(videos, config, task.options, model.info):
            joiner = FileJoiner(Path(directory), None, decoders.timeout, model.info.recipe.frames.player_clock)
            paths = {video.id: video.path for video in videos if video.path}
            videos = join_videos(joiner, videos, paths, stats).videos
        items = {video.id: KeyedVideo(video.id, video.id, video.id, _make_clip(video), None) for video in videos}
        yield InferenceJob(model.info, stats, runner, decoders.timeout, VideoSet(videos, items, task))


def _make_clip(video: Video) -> Clip:
    """Return a joined video, or else the file under the name that the user gave, which messages repeat."""
    return Clip(video.path if video.path and is_joined(video.path) else video.id)


def _choose_device(options: Options) -> str:
    for option, value in (("--cache", options.cache), ("--scheduler", options.scheduler)):
        if value:
            raise VigatError(f"{option} has no effect on files given by name. Omit it, or use `infer --dataset`.")
    devices = choose_devices(options.devices)
    if options.devices and len(devices) > 1:
        raise VigatError("Files given by name use one device. Name one with --devices, or use `infer --dataset`.")
    return devices[0]


def _load_model(options: Options, request: JobRequest, config: Config, runtime: Runtime) -> tuple[Model, Pretrained]:
    if request.labels is not None:
        from vigat.inference.zero_shot import build_zero_shot_model

        pretrained = Pretrained(make_zero_shot_recipe(config.method), runtime)
        return build_zero_shot_model(split_at_separators(request.labels, ","), pretrained), pretrained
    model_file = request.model_file or Workdir(options.workdir).model
    if not model_file.exists():
        raise VigatError(
            f"There is no model at {model_file}. Train one with `run --dataset PATH`, name one with --model, "
            'or give class names with --labels "a,b".'
        )
    model = Model.load(model_file)
    if model.info.recipe.imported_streams:
        raise VigatError(f"{model_file}: {NEEDS_IMPORT_MESSAGE}")
    overrides = merge_settings(read_overrides(options.config, options.assignments), options.to_overrides())
    return model, Pretrained(apply_inference_overrides(model.info.recipe, overrides), runtime)


def _list_video_files(paths: Sequence[str]) -> list[str]:
    """Return `paths` with each directory replaced by its videos, unless it is itself one video's frames."""
    files = []
    for path in paths:
        listing = scan_directory_tree(Path(path)) if os.path.isdir(path) else None
        if listing and listing.videos and listing.prefix == os.path.join(os.path.abspath(path), ""):
            files += [os.path.join(path, video) for video in listing.videos]
        else:
            files.append(path)
    return files
