"""Kernel ridge classifiers of each grid point in its temporal context. They need few training events."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from vigat.temporal.sequences import compute_window_means

KERNEL_COMPONENT_COUNT = 96  # the leading principal components of each stream
CONTEXT_WINDOWS = [(-10, -4), (-3, -1), (-1, 1), (1, 3), (4, 10)]  # offsets from the point


def build_contexts(components: Sequence[Tensor]) -> Tensor:
    """Return the contexts (streams×T×context width) of each stream's `components` (T×C)."""
    return torch.stack([compute_window_means(rows[:, :KERNEL_COMPONENT_COUNT], CONTEXT_WINDOWS) for rows in components])


def count_views(stream_count: int) -> int:
    """Return the number of classifiers: one for each stream and, if there are several, one for all of them."""
    return stream_count + (stream_count > 1)


class KernelClassifiers(nn.Module):
    """A classifier with a Gaussian kernel for each view. A view is one stream, or all streams."""

    centres: Tensor  # streams×centres×context width: training points that span the classifiers, as in Nyström's method
    bandwidths: Tensor  # for each stream, the mean squared distance between two training contexts
    coefficients: Tensor  # views×centres×K
    fold_coefficients: Tensor | None = None  # only in training: folds×views×centres×K, each without its fold

    def __init__(self, input_shape: tuple[int, int], centre_count: int, column_count: int) -> None:
        """`input_shape` is the number of streams, and the number of components of each."""
        super().__init__()
        stream_count, component_count = input_shape
        context_width = min(component_count, KERNEL_COMPONENT_COUNT) * len(CONTEXT_WINDOWS)
        self.register_buffer("centres", torch.zeros(stream_count, centre_count, context_width))
        self.register_buffer("bandwidths", torch.ones(stream_count))
        self.register_buffer("coefficients", torch.zeros(count_views(stream_count), centre_count, column_count))

    def iter_kernels(self, contexts: Tensor) -> Iterator[Tensor]:
        """Yield each view's kernel values (T×centres) for `contexts` (streams×T×context width)."""
        squared_norms = contexts.square().sum(2)[:, :, None] + self.centres.square().sum(2)[:, None]
        exponents = torch.baddbmm(squared_norms, contexts, self.centres.mT, beta=-1, alpha=2)
        exponents = exponents / self.bandwidths[:, None, None]
        yield from exponents.exp()
        if len(exponents) > 1:
            yield exponents.mean(0).exp()

    def forward(self, components: Sequence[Tensor], fold: int | None = None) -> list[Tensor]:
        """Return each view's scores (T×K). With `fold`, they come from classifiers that did not see that fold."""
        coefficients = self.coefficients
        if fold is not None:
            assert self.fold_coefficients is not None
            coefficients = self.fold_coefficients[fold]
        kernels = self.iter_kernels(build_contexts(components))
        return [kernel @ view_coefficients for kernel, view_coefficients in zip(kernels, coefficients, strict=True)]
