"""A dataset of training videos, read one batch at a time so that memory use does not grow with its object features."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from vigat.errors import VigatError
from vigat.features.requests import FeatureRequests, Features
from vigat.models.classifier import FeatureBatch
from vigat.models.loop import LoopResult, run_loop, stack_as_tensors
from vigat.models.model import Model
from vigat.settings import Recipe, Step
from vigat.streams import STREAMS
from vigat.streams.positions import select_spaced_positions
from vigat.streams.stream import Arrays

PREFETCH_BATCH_COUNT = 2
READER_THREAD_COUNT = 4
INFERENCE_BATCH_SIZE = 64


class StreamRows(NamedTuple):
    """One stream's arrays for one video, with a row for each of `positions`."""

    positions: list[int]  # ascending, or in selection order if the policy selects this stream's frames
    arrays: Arrays

    def select_rows(self, rows: list[int] | slice) -> Arrays:
        return {name: array[rows] for name, array in self.arrays.items()}


type Example = dict[str, StreamRows]
"""One video's features by stream, at the positions that the last step of the training schedule uses."""


@dataclass
class Examples:
    """N labelled videos, whose features `read_example` loads on demand."""

    recipe: Recipe
    read_example: Callable[[int], Example]
    ids: np.ndarray  # N arguments of `read_example`
    targets: np.ndarray  # N×G booleans
    groups: np.ndarray  # N group names; a group's videos share a fold
    device: torch.device

    def __len__(self) -> int:
        return len(self.ids)

    def select_subset(self, rows: np.ndarray) -> Examples:
        return Examples(
            self.recipe, self.read_example, self.ids[rows], self.targets[rows], self.groups[rows], self.device
        )

    def get_row_indices(self, stream: str, position_count: int) -> list[int] | slice:
        """Return the rows of an example's `stream` that a step with `position_count` positions uses."""
        if STREAMS[stream].is_picked:
            return slice(position_count)
        frame_count = self.recipe.frames.count
        all_positions = select_spaced_positions(frame_count, self.recipe.training_schedule[-1].position_counts[stream])
        return [all_positions.index(position) for position in select_spaced_positions(frame_count, position_count)]

    def iter_batches(self, batches: Iterable[np.ndarray] | None = None) -> Iterator[list[Example]]:
        """Yield the examples for each array of row indices in `batches`, prefetched on reader threads.

        The default is all rows, in order.
        """
        if batches is None:
            batches = np.split(np.arange(len(self)), range(INFERENCE_BATCH_SIZE, len(self), INFERENCE_BATCH_SIZE))
        with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
            pending_batches: deque[Iterator[Example]] = deque()
            for rows in batches:
                chunks = np.array_split(self.ids[rows], READER_THREAD_COUNT)
                pending_batches.append(chain.from_iterable(executor.map(self._read_examples, chunks)))
                if len(pending_batches) > PREFETCH_BATCH_COUNT:
                    yield list(pending_batches.popleft())
            yield from map(list, pending_batches)

    def _read_examples(self, ids: np.ndarray) -> list[Example]:
        return list(map(self.read_example, ids.tolist()))

    def collate_batch(
        self, examples: Sequence[Example], step: Step, dtype: torch.dtype = torch.float32
    ) -> FeatureBatch:
        """Stack the rows of `examples` that `step` uses into tensors (B×positions×…) on `device`."""
        batch = {}
        for stream, position_count in step.position_counts.items():
            rows = self.get_row_indices(stream, position_count)
            if isinstance(rows, slice):  # a view, so that the other rows are not copied
                arrays = [example[stream].select_rows(rows) for example in examples]
                batch[stream] = stack_as_tensors(arrays, self.device, dtype)
            else:
                tensors = stack_as_tensors([example[stream].arrays for example in examples], self.device, dtype)
                batch[stream] = {name: values[:, rows] for name, values in tensors.items()}
        return batch

    def iter_outcomes(
        self, model: Model, early_exit: bool = False, schedule: Sequence[Step] | None = None
    ) -> Iterator[LoopResult]:
        """Yield the result of `run_loop` for each video. Without `early_exit`, every video runs to the last step."""
        if len(model.info.classes) > self.targets.shape[1]:
            raise VigatError(
                f"The imported head has {len(model.info.classes)} classes, but the training list has only "
                f"{self.targets.shape[1]}. Use the list that the head was trained on, or run `train-head`."
            )
        is_preselected = self.recipe.saliency == "cosine" and self.recipe.uses_objects
        for examples in self.iter_batches():
            source = ExampleSource(examples)
            videos = range(len(examples))
            selected = {video: examples[video]["objects"].positions for video in videos} if is_preselected else None
            outcomes = run_loop(model, source, videos, early_exit=early_exit, schedule=schedule, picks=selected)
            yield from outcomes.values()


@dataclass
class ExampleSource:
    """A `FeatureProvider` over examples in memory. A video is an index into `examples`."""

    examples: Sequence[Example]

    def extract(self, requests: FeatureRequests[int], upcoming: FeatureRequests[int] | None = None) -> Features[int]:
        return {
            stream: {video: self._select_positions(video, stream, positions) for video, positions in by_video.items()}
            for stream, by_video in requests.items()
        }

    def _select_positions(self, video: int, stream: str, positions: Sequence[int]) -> Arrays:
        rows = self.examples[video][stream]
        return rows.select_rows([rows.positions.index(position) for position in positions])
