"""Finding the grid streams that add nothing to the held-out evidence, so that inference need not extract them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from vigat.imported import STREAM_PREFIX
from vigat.streams import STREAMS
from vigat.temporal.detector import TEXT_KERNEL_SIZE
from vigat.temporal.kernel import KernelClassifiers, build_contexts
from vigat.temporal.projection import ProjectedRows
from vigat.temporal.sequences import compute_moving_mean
from vigat.training.path_weights import PathSample
from vigat.training.point_dataset import PointDataset

MIN_STREAM_GAIN = 1.0  # nats of held-out loss, as `PathSample` counts them
MIN_EVENT_COUNT = 10  # on fewer, a useful stream need not show that gain


def _list_prunable_streams(rows: Mapping[str, ProjectedRows]) -> list[str]:
    """Return the streams that cost an extraction, and that neither the unknown state nor the heat maps need."""
    return [
        stream
        for stream in rows
        if STREAMS[stream].is_motion
        and not (stream.startswith(STREAM_PREFIX) or STREAMS[stream].cell_grid or "signal" in rows[stream])
    ]


def _compute_paths(
    kernels: KernelClassifiers, dataset: PointDataset, rows: Mapping[str, ProjectedRows], points: Tensor
) -> Tensor:
    """Return the held-out n×K×paths logits at the sorted `points`: each stream's view, the priors, then the texts."""
    assert kernels.fold_coefficients is not None
    is_sampled = torch.zeros_like(dataset.is_annotated).index_fill(0, points, True)
    parts = []
    for recording_points in dataset.recording_slices:
        is_selected = is_sampled[recording_points]
        folds = dataset.folds[recording_points][is_selected]
        contexts = build_contexts([values["components"][recording_points] for values in rows.values()])
        views = zip(kernels.iter_kernels(contexts[:, is_selected]), kernels.fold_coefficients.unbind(1), strict=True)
        paths = [(kernel @ coefficients)[folds, torch.arange(len(folds))] for kernel, coefficients in views][
            : len(rows)
        ]
        paths += [prior.expand(len(folds), -1) for prior in dataset.priors]
        paths += [
            compute_moving_mean(values["text"][recording_points], TEXT_KERNEL_SIZE)[is_selected]
            for values in rows.values()
            if "text" in values
        ]
        parts.append(torch.stack(paths, 2))
    return torch.cat(parts)


def select_streams(kernels: KernelClassifiers, dataset: PointDataset, rows: Mapping[str, ProjectedRows]) -> list[str]:
    """Return the streams of `rows` that remain after backward elimination, from the last one to the first.

    `kernels` are fitted to all of them. A stream is pruned unless the blend of the others' classifiers has a held-out
    loss that is higher by MIN_STREAM_GAIN.
    """
    streams = list(rows)
    prunable_streams = _list_prunable_streams(rows)
    if not prunable_streams or dataset.event_count < MIN_EVENT_COUNT:
        return streams
    sample = PathSample.draw(dataset, torch.arange(len(dataset.folds)))
    paths = _compute_paths(kernels, dataset, rows, sample.indices)
    views, priors, texts = paths.tensor_split([len(rows), len(rows) + len(dataset.priors)], 2)

    def compute_loss(selected_streams: list[str]) -> float:
        selected_views = views[..., [list(rows).index(stream) for stream in selected_streams]]
        return sample.fit_weights(torch.cat([priors, selected_views, texts], 2))[1]

    max_loss = compute_loss(streams) + MIN_STREAM_GAIN
    for pruned_stream in reversed(prunable_streams):
        remaining_streams = [stream for stream in streams if stream != pruned_stream]
        if remaining_streams and compute_loss(remaining_streams) < max_loss:
            streams = remaining_streams
    return streams
