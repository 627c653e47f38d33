"""The extraction stage: filling the cache ahead of training or inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from cache import compute_fingerprint
from vigat.errors import VigatError
from vigat.settings import PAGE_SIZE, PluginSettings, Recipe, Step, serialize_schedule
from vigat.streams import STREAMS, get_stream
from vigat.streams.positions import select_spaced_positions
from vigat.temporal.grid import clamp_positions
from vigat.video.source import Failure, VideoSource

if TYPE_CHECKING:
    from stages.layout import CachedSource
    from vigat.features.extractor import FeatureExtractor

type Purpose = Literal["training", "first step", "all"]


@dataclass(frozen=True)
class CacheRequest:
    """The rows that the cache must hold for each video: those of `stages` at the last step of `schedule`."""

    frame_count: int
    schedule: tuple[Step, ...]
    stages: tuple[str, ...]  # stream names, upstream ones included
    policy: PluginSettings | None = None

    @classmethod
    def from_recipe(cls, recipe: Recipe, purpose: Purpose, stage: str | None = None) -> Self:
        """Return the request for `purpose`. With `stage`, it covers only that stream and its dependencies."""
        first_step = recipe.schedule[0]
        if recipe.saliency != "cosine":  # frames that the head picks are not known until it is trained
            first_step = first_step._replace(examined=0)
        schedules = {"all": (recipe.full_step,), "training": recipe.training_schedule, "first step": (first_step,)}
        schedule = schedules[purpose]
        stages = tuple(name for name in STREAMS if _count_positions(name, schedule[-1]))
        request = cls(recipe.frames.count, schedule, stages, recipe.policy)
        if stage is None:
            return request
        required = {stream.name for stream in get_stream(stage).list_lineage()}
        if not _count_positions(stage, recipe.schedule[-1]):
            cause = "examines no objects" if STREAMS[stage].is_picked else "does not use it"
            raise VigatError(f"--stage {stage}: this schedule {cause}. Use another --recipe.")
        if STREAMS[stage].is_picked and request.picks_frames:
            required.add("global")  # the policy picks by the global features
        return replace(request, stages=tuple(name for name in stages if name in required))

    @classmethod
    def for_pages(cls, point_counts: Mapping[str, int], stage: str | None = None) -> Self:
        """Return the request for pages of a recording's grid, with `point_counts` points of each stream."""
        step = Step.from_counts(point_counts)
        streams = get_stream(stage).list_lineage() if stage else STREAMS.values()
        return cls(PAGE_SIZE, (step,), tuple(stream.name for stream in streams if _count_positions(stream.name, step)))

    @property
    def fingerprint(self) -> str:
        fields = {"count": self.frame_count, "schedule": serialize_schedule(self.schedule), "stages": self.stages}
        if self.policy:
            fields["policy"] = self.policy.dump_fingerprint_fields()
        return compute_fingerprint(fields)

    @property
    def picks_frames(self) -> bool:
        """Whether the frame selection policy chooses among the frames seen, rather than all being examined."""
        last_step = self.schedule[-1]
        return any(STREAMS[name].is_picked for name in self.stages) and last_step.examined < last_step.seen

    def count_frames(self, stage: str) -> int:
        return _count_positions(stage, self.schedule[-1]) if stage in self.stages else 0

    def list_positions(self, stage: str) -> list[int]:
        """Return the stream's positions or, if the policy picks them, those that it picks from."""
        count = self.schedule[-1].seen if STREAMS[stage].is_picked else self.count_frames(stage)
        return select_spaced_positions(self.frame_count, count)


def _count_positions(stage: str, step: Step) -> int:
    """Return the highest count at `step` of this stream and the streams computed from it."""
    counts = [
        count for name, count in step.position_counts.items() if STREAMS[stage] in get_stream(name).list_lineage()
    ]
    return max(counts, default=0)


def extract_features(
    sources: Sequence[CachedSource], extractor: FeatureExtractor, request: CacheRequest
) -> dict[VideoSource, list[int] | Failure]:
    """The ShardTask of `extract`. Return each video's positions that were examined for objects."""
    from vigat.method.policy import plan_examined_positions

    picked_streams = [name for name in request.stages if STREAMS[name].is_picked]
    features = extractor.extract(
        {
            name: {source: clamp_positions(request.list_positions(name), source.item.point_count) for source in sources}
            for name in request.stages
            if name not in picked_streams
        }
    )
    examined: dict[VideoSource, list[int]] = {}
    for source in sources:
        if source in extractor.failure_reasons:
            continue
        if request.picks_frames:
            global_features = features["global"][source]["features"]
            examined[source] = plan_examined_positions(
                global_features, request.schedule, request.frame_count, request.policy
            )
        else:
            examined[source] = clamp_positions(request.list_positions("objects"), source.item.point_count)
    extractor.extract(dict.fromkeys(picked_streams, examined))
    failures: dict[VideoSource, Failure] = {
        source: Failure(reason) for source in sources if (reason := extractor.failure_reasons.get(source))
    }
    return {**examined, **failures}
