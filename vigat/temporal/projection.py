"""From a stream's features at grid points to the few values that the detector keeps of them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.streams import STREAMS
from vigat.temporal.info import StreamInfo

PROTOTYPE_COUNT = 256

type ProjectedRows = dict[str, Tensor]
"""A row for each point, under these keys.

- "components": C principal components, whose variances add up to 1 in training.
- "text": K similarities to the class names, if the stream's backbone has a text tower.
- "distance": the cosine distance to the nearest prototype, for an appearance stream.
- "signal": the frame's contrast and its change over time, if the stream measures them.
"""


def select_rows(rows: ProjectedRows, indices: np.ndarray | slice) -> ProjectedRows:
    selection = indices if isinstance(indices, slice) else torch.from_numpy(indices)
    return {key: values[selection] for key, values in rows.items()}


def concatenate_rows(parts: Sequence[ProjectedRows]) -> ProjectedRows:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


class StreamProjection(nn.Module):
    """Maps one stream's D features to its `ProjectedRows`."""

    mean: Tensor  # D: of the normalised training features
    scale: Tensor  # D: applied to the centred features, before `axes`
    axes: Tensor  # D×C: orthonormal principal axes
    text_vectors: Tensor  # D×K, or D×0
    prototypes: Tensor  # PROTOTYPE_COUNT×D results of `describe_scene` that cover the training footage, or 0×D

    def __init__(self, stream: str, info: StreamInfo, column_count: int, component_count: int) -> None:
        super().__init__()
        self.cell_grid = STREAMS[stream].cell_grid
        self.takes_square_root = info.takes_square_root
        self.register_buffer("mean", torch.zeros(info.width))
        self.register_buffer("scale", torch.ones(info.width))
        self.register_buffer("axes", torch.zeros(info.width, component_count))
        self.register_buffer("text_vectors", torch.zeros(info.width, column_count if info.has_text else 0))
        self.register_buffer("prototypes", torch.zeros(PROTOTYPE_COUNT if info.is_appearance else 0, info.width))

    def normalize_features(self, features: np.ndarray) -> Tensor:
        values = torch.from_numpy(features).to(self.mean)
        return functional.normalize(values.clamp_min(0).sqrt() if self.takes_square_root else values)

    def describe_scene(self, features: Tensor) -> Tensor:
        """Return the unit vectors (n×D) by which normalised `features` are compared with the training footage.

        A map of the frame loses its mean over the cells. What remains differs between scenes, and little with lighting.
        """
        if not self.cell_grid:
            return features
        cells = features[:, : self.cell_grid.size].unflatten(1, (-1, self.cell_grid.channels))
        deviations = functional.normalize((cells - cells.mean(1, keepdim=True)).flatten(1))
        return functional.pad(deviations, (0, features.shape[1] - self.cell_grid.size))

    def forward(self, arrays: Mapping[str, np.ndarray], is_prototype_excluded: Tensor | None = None) -> ProjectedRows:
        """Project a stream's rows. In training, `is_prototype_excluded` (n×prototypes) hides each point's own fold."""
        features = self.normalize_features(arrays["features"])
        centred_features = features - self.mean
        rows = {"components": (centred_features * self.scale) @ self.axes}
        if self.text_vectors.numel():
            rows["text"] = centred_features @ self.text_vectors
        if len(self.prototypes):
            distances = 1 - self.describe_scene(features) @ self.prototypes.T
            if is_prototype_excluded is not None:
                distances = distances.masked_fill(is_prototype_excluded, 2)
            rows["distance"] = distances.amin(1, keepdim=True)
        if "signal" in arrays:
            rows["signal"] = torch.from_numpy(arrays["signal"]).to(self.mean)
        return rows
