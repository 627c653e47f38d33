"""Streams: the kinds of feature that can be computed at a sampled position of a video.

To add one, subclass Stream (stream.py) in a new module here, add an instance to STREAMS, and name it in a recipe's
`schedule` in pipeline.yaml. Nothing else changes: the extractor, the cache, the plan, the gated loop, training and
attribution all read these declarations. A user's own stream needs no change here, only the setting `own_streams`.
"""

from vigat import plugins
from vigat.errors import VigatError
from vigat.imported import STREAM_PREFIX
from vigat.settings import Recipe, Step
from vigat.streams.actor import ACTOR, ACTOR_MOTION
from vigat.streams.frame_change import FRAME_CHANGE
from vigat.streams.frames import FRAMES, GLOBAL, SECOND
from vigat.streams.imported import ImportedStream
from vigat.streams.layout import LAYOUT, LAYOUT_MOTION
from vigat.streams.motion import FLOW, MOTION
from vigat.streams.mover import MOVER, MOVER_MOTION
from vigat.streams.objects import DETECT, OBJECTS, PLACES
from vigat.streams.stream import Block, Stream


class _StreamRegistry(dict[str, Stream]):
    """Streams by name. An imported stream is found by its name alone, and is not stored or iterated over.

    So it needs no registration in any process, and one experiment's imports do not appear in another's results.
    """

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(STREAM_PREFIX)

    def __missing__(self, name: str) -> Stream:
        if name not in self:
            raise KeyError(name)
        return ImportedStream(name)


STREAMS: dict[str, Stream] = _StreamRegistry(
    (stream.name, stream)
    for stream in (
        FRAMES,
        GLOBAL,
        DETECT,
        OBJECTS,
        MOTION,
        SECOND,
        ACTOR,
        ACTOR_MOTION,
        FLOW,
        PLACES,
        LAYOUT,
        LAYOUT_MOTION,
        MOVER,
        MOVER_MOTION,
        FRAME_CHANGE,
    )
)


_BUILT_IN = frozenset(STREAMS)


def register_plugin_streams(recipe: Recipe) -> None:
    """Add the recipe's `own_streams` to STREAMS, for the rest of this process. A name is also a cache directory."""
    for name, plugin in recipe.own_streams.items():
        stream_type = plugins.load_plugin(plugin.name, plugin.code)
        is_stream = isinstance(stream_type, type) and issubclass(stream_type, Stream)
        if not (is_stream and getattr(stream_type, "name", None) == name):
            raise VigatError(
                f"own_streams.{name}: {plugin.name} must be a subclass of Stream whose `name` is '{name}'."
            )
        if (
            name in _BUILT_IN
            or not name.isidentifier()
            or type(STREAMS.setdefault(name, stream_type())) is not stream_type
        ):
            raise VigatError(f"own_streams.{name}: that name is taken, or is not an identifier. Rename the stream.")


def get_stream(name: str) -> Stream:
    if name not in STREAMS:
        raise VigatError(f"There is no stream or stage '{name}'. Choose among {', '.join(STREAMS)}.")
    return STREAMS[name]


def get_block(name: str) -> tuple[Stream, Block]:
    for stream in STREAMS.values():
        for block in stream.blocks:
            if block.name == name:
                return stream, block
    raise VigatError(
        f"The model reads '{name}', which no stream of this gated-vigat version provides. Upgrade to use it."
    )


def remove_detector_streams(recipe: Recipe) -> Recipe:
    steps = (
        Step.from_counts({name: count for name, count in step.position_counts.items() if not STREAMS[name].is_picked})
        for step in recipe.schedule
    )
    return recipe.model_copy(update={"schedule": tuple(dict.fromkeys(steps))})


def make_zero_shot_recipe(recipe: Recipe) -> Recipe:
    """Return the recipe for a model made from class names.

    Text embeddings can score only the backbone's features, so the other streams are removed. Objects stay only where
    the recipe requires them, since there are no training videos on which to fit their weight.
    """
    steps = [Step(step.seen, step.examined if recipe.requires_objects else 0) for step in recipe.schedule]
    if recipe.frames_for_names:
        steps = [Step(min(recipe.frames_for_names, recipe.frames.count), 0)]
    schedule = tuple(dict.fromkeys(steps))
    removed = {"second": None, "layout": None, "events": None, "imported_streams": ()}
    return recipe.model_copy(update={"schedule": schedule, "saliency": "cosine", **removed})


def load_plugins(recipe: Recipe) -> None:
    """Import the recipe's plug-ins. Raises VigatError if one is not allowed, or its source has changed."""
    for path, code in recipe.plugin_digests.items():
        plugins.load_plugin(path, code)
    register_plugin_streams(recipe)
