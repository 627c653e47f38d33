"""Which videos get a timeline or a search, and the windows of one whose model has no temporal detector."""

from itertools import pairwise

from vigat.errors import VideoError
from vigat.inference.options import InferenceOptions
from vigat.inference.rows import PredictionRow
from vigat.models.info import ModelInfo
from vigat.settings import PAGE_SIZE, Recipe
from vigat.video import Clip
from vigat.video.joined import is_joined
from vigat.video.source import VideoSource

# A video is split only if it exceeds both of these multiples of the training videos' durations.
MIN_RATIO_TO_TYPICAL = 3
MIN_RATIO_TO_LONGEST = 1.5
OUTLIER_RATIO = 4  # a training video of over this many typical durations is ignored as the longest
# A video is searched only if it exceeds both of these. They are lower, since a search costs less than a timeline.
MIN_SEARCH_RATIO_TO_TYPICAL = 2
MIN_SEARCH_RATIO_TO_LONGEST = 1.2
MIN_EVENTS_IN_RECORDING = 2  # a file is a recording if it is longer than this many typical events
MAX_WINDOWS = 100_000
MIN_POINTS_PER_CLIP = 4  # of the search grid, in a training video of the typical duration
MAX_POINTS_PER_CLIP = 16


def _is_long_video(seconds: float, info: ModelInfo) -> bool:
    if not (info.typical_seconds and info.longest_seconds):
        return False
    longest = info.longest_seconds if info.longest_seconds <= OUTLIER_RATIO * info.typical_seconds else 0
    return seconds > max(MIN_RATIO_TO_TYPICAL * info.typical_seconds, MIN_RATIO_TO_LONGEST * longest)


def is_zero_shot(info: ModelInfo) -> bool:
    return info.default_false_reject_percent is not None


def is_clip_model(info: ModelInfo) -> bool:
    """Return whether the model is one of trimmed clips, with the open-set score that ranks a long video's segments.

    That excludes the `paper` recipe, temporal detectors, and models that sample a long video as one clip of 64 frames.
    """
    has_open_set_score = info.recipe.head.blend and "linear" in info.paths and info.gates == "confidence"
    is_trimmed = is_zero_shot(info) or info.recipe.frames.count < PAGE_SIZE
    return bool(has_open_set_score and is_trimmed and info.typical_seconds and not info.temporal_detector)


def is_searched(seconds: float, info: ModelInfo) -> bool:
    """Return whether a video of `seconds` is searched when it is to get one label, or else is classified whole."""
    if not (is_clip_model(info) and info.typical_seconds and info.longest_seconds):
        return False
    longest = min(info.longest_seconds, OUTLIER_RATIO * info.typical_seconds)
    return seconds > max(MIN_SEARCH_RATIO_TO_TYPICAL * info.typical_seconds, MIN_SEARCH_RATIO_TO_LONGEST * longest)


def is_legacy_recording(clip: Clip, seconds: float, info: ModelInfo, options: InferenceOptions) -> bool:
    """Return whether a legacy detector makes the timeline: for a whole file with room for several events."""
    if options.as_recordings:
        return True
    if options.window is not None or not info.temporal_detector:
        return False
    return (
        clip.start is None
        and clip.end is None
        and seconds > MIN_EVENTS_IN_RECORDING * info.temporal_detector.typical_seconds
    )


def make_window(path: str, start: float | None, end: float | None, recipe: Recipe) -> Clip:
    """Return a window of a file. For a model that was trained on recordings, it takes its frames from the grid."""
    return Clip(path, start, end, snap=recipe.events.step if recipe.events else None)


def choose_search_step(info: ModelInfo) -> float:
    """Return the step of the search grid: 1 s, halved or doubled until a typical training video has 4 to 16 points."""
    assert info.typical_seconds
    step = 1.0
    while info.typical_seconds / step < MIN_POINTS_PER_CLIP:
        step /= 2
    while info.typical_seconds / step > MAX_POINTS_PER_CLIP:
        step *= 2
    return step


def get_evidence_source(source: VideoSource, row: PredictionRow, info: ModelInfo) -> VideoSource:
    """Return the source that a row's positions refer to: the video, or the `window` of a long one."""
    if "window" not in row:
        return source
    start = row["window"]["start"]
    end = row["window"]["end"]
    if "timeline" in row:
        return source.select_part(make_window(source.clip.path, start, end, info.recipe))
    return source.select_part(Clip(source.clip.path, start, end, snap=choose_search_step(info)))


def get_span_start(clip: Clip, seconds: float) -> float:
    """Return the time in its file at which a clip of `seconds` starts."""
    # With `maybe_cut`, the file may already be the span. Then `seconds` is the file's duration, and times start at 0.
    is_span = not clip.maybe_cut or seconds == (clip.end or 0) - (clip.start or 0)
    return (clip.start or 0) if is_span else 0


def split_into_windows(clip: Clip, seconds: float, info: ModelInfo, window: float | None = None) -> list[Clip]:
    """Return equal windows of about `window` seconds, by default a training video's duration, or none for a clip."""
    if window is None and (is_joined(clip.path) or _is_long_video(seconds, info)):
        window = info.typical_seconds
    if not window or (count := round(seconds / window)) < 2:
        return []
    if count > MAX_WINDOWS:
        raise VideoError(f"{clip.path} would make over {MAX_WINDOWS:,} windows. Give a longer --window.")
    start = get_span_start(clip, seconds)
    boundaries = [start + seconds * index / count for index in range(count + 1)]
    return [make_window(clip.path, first, last, info.recipe) for first, last in pairwise(boundaries)]
