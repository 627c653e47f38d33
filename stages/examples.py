"""Reading of training examples from the feature cache."""

from collections.abc import Sequence

from stages.layout import CacheLayout, KeyedVideo
from vigat.method.policy import plan_examined_positions
from vigat.streams import STREAMS
from vigat.streams.positions import select_spaced_positions
from vigat.training.examples import Example, StreamRows

MAX_CACHED_BYTES = 1 << 30  # of examples in memory; the others are read from disk again in every epoch


class ExampleReader:
    """A callable that returns the `Example` for an index into `videos`."""

    def __init__(self, layout: CacheLayout, videos: Sequence[KeyedVideo]) -> None:
        self.layout = layout
        self.videos = videos
        self.durations: dict[int, float] = {}  # in seconds, for each video read so far
        self._cached_examples: dict[int, Example] = {}
        self._selected_positions: dict[int, list[int]] = {}
        self._free_bytes = MAX_CACHED_BYTES

    def __call__(self, video_index: int) -> Example:
        if video_index in self._cached_examples:
            return self._cached_examples[video_index]
        example: Example = {}
        for stream, position_count in self.layout.recipe.training_schedule[-1].position_counts.items():
            if STREAMS[stream].is_picked:
                positions = self._select_positions(video_index, example["global"])
            else:
                positions = select_spaced_positions(self.layout.recipe.frames.count, position_count)
            record = self.layout.read_record(stream, self.videos[video_index].key, positions)
            example[stream] = StreamRows(positions, record.arrays)
            if "seconds" in record.metadata:
                self.durations[video_index] = record.metadata["seconds"]
        if self._free_bytes > 0:
            self._free_bytes -= sum(rows.arrays["features"].nbytes for rows in example.values())
            self._cached_examples[video_index] = example
        return example

    def _select_positions(self, video_index: int, global_rows: StreamRows) -> list[int]:
        """Return the positions at which training reads a stream whose frames the policy selects."""
        recipe = self.layout.recipe
        if recipe.saliency == "head":  # the head that selects the frames is trained on all of them
            return global_rows.positions
        if video_index not in self._selected_positions:  # memoised, because selection is slower than reading
            self._selected_positions[video_index] = plan_examined_positions(
                global_rows.arrays["features"], recipe.schedule, recipe.frames.count, recipe.policy
            )
        return self._selected_positions[video_index]
