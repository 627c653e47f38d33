"""Training the classifier, and cross-validating it. Shapes: N videos, G classes, D feature width."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.encoders.runtime import get_fastest_dtype, make_training_autocast
from vigat.models.classifier import GRAPH_STREAMS, Standardise, mark_poolable, pool_blocks
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.models.open_set import OpenSetScore, compute_centred_max_logit, compute_prototype_similarity
from vigat.settings import Step
from vigat.streams import STREAMS, get_block
from vigat.training.blend import compute_sample_losses, fit_blend
from vigat.training.epochs import Checkpoints, train_module
from vigat.training.examples import Example, Examples
from vigat.training.folds import assign_testable_folds, group_by_scene
from vigat.training.head_inputs import choose_head_width, fit_input_axes
from vigat.training.metrics import compute_primary_metric
from vigat.training.ridge import Split, compute_sample_weights
from vigat.training.threads import map_concurrently, run_pair_concurrently, use_single_thread

MAX_HELD_OUT_VIDEOS = 5000  # folds are used until they hold this many videos, so a large dataset needs one or two
MONITORED_VIDEO_COUNT = 500  # held-out videos of the first fold that are scored after every epoch
# By device type. A batch's gradient is accumulated over forward passes of at most this many input values. At the
# paper's sizes, a whole batch would not fit a CPU's cache, and would need over 8 GB of GPU memory.
VALUES_PER_PASS = {"cpu": 5_000_000, "cuda": 50_000_000}
MIN_MULTITHREADED_VIDEOS = 8000  # from this count on, the linear path's operations are long enough for all threads

_initialization_lock = Lock()  # a head's initial weights come from torch's global generator


class HeldOutPredictions(NamedTuple):
    """Predictions for training videos, each by a classifier that was fitted without it. The field names are stored."""

    logits: Tensor  # N×steps×G
    targets: Tensor  # N×G
    familiarity: Tensor  # N×steps open-set scores; zeros without a blend

    @classmethod
    def from_graph_logits(cls, logits: Tensor, examples: Examples, splits: list[Split]) -> HeldOutPredictions:
        """Wrap the graph head's `logits` for the held-out rows of `splits`, in that order."""
        targets = torch.from_numpy(examples.targets)[torch.cat([rows for _, rows in splits])].float()
        return cls(logits, targets, torch.zeros(logits.shape[:2]))


def make_splits(examples: Examples, mean_frames: Tensor | None = None) -> list[Split]:
    """Return cross-validation splits that keep each group in one fold.

    With N×D `mean_frames`, clips of a class that are within head.scene_distance also stay in one fold.
    """
    recipe = examples.recipe
    groups = examples.groups
    if mean_frames is not None and recipe.head.scene_distance:
        groups = group_by_scene(groups, mean_frames.numpy(), examples.targets, recipe.head.scene_distance)
    folds = torch.from_numpy(assign_testable_folds(examples.targets, groups, recipe.head.folds, recipe.seed))
    splits: list[Split] = []
    for fold in folds.unique():
        if sum(len(rows) for _, rows in splits) < MAX_HELD_OUT_VIDEOS:
            held_out_rows = _sample_rows(torch.where(folds == fold)[0], MAX_HELD_OUT_VIDEOS, recipe.seed)
            splits.append((torch.where(folds != fold)[0], held_out_rows))
    return splits


def _sample_rows(rows: Tensor, max_count: int, seed: int) -> Tensor:
    """Return a random subset of at most `max_count` of `rows`, in their order."""
    indices = np.random.default_rng(seed).permutation(len(rows))[:max_count]
    return rows[torch.from_numpy(np.sort(indices))]


def compute_step_blocks(model: Model, examples: Examples, schedule: Sequence[Step]) -> list[dict[str, Tensor]]:
    """Return the linear path's inputs at each step: N×width for each block whose stream has a position by then.

    Steps at which a stream has the same position count share its tensors. A video with too few present positions for a
    block has the mean of the others, as it will in inference.
    """
    all_blocks = [block for stream in schedule[-1].position_counts for block in STREAMS[stream].blocks]
    block_names = [block.name for block in sorted(all_blocks, key=lambda block: block.is_temporal)]
    blocks_by_stream_count: dict[tuple[str, int], dict[str, Tensor]] = {
        stream_count: {} for step in schedule for stream_count in step.position_counts.items()
    }
    poolable_masks: dict[Tensor, list[Tensor]] = {}  # for each block, by identity: a mask for each batch
    row_offset = 0
    for batch_examples in examples.iter_batches():
        batch = examples.collate_batch(batch_examples, schedule[-1])
        encodings = {stream: model.classifier.encode_vectors(**arrays) for stream, arrays in batch.items()}
        for (stream, count), blocks in blocks_by_stream_count.items():
            encoding = encodings[stream].select_rows(examples.get_row_indices(stream, count))
            for name, values in pool_blocks(block_names, {stream: encoding}).items():
                if name not in blocks:  # allocated once and filled in place: these are most of training's memory
                    blocks[name] = torch.empty(len(examples), values.shape[1])
                blocks[name][row_offset : row_offset + len(batch_examples)] = values
                poolable_masks.setdefault(blocks[name], []).append(mark_poolable(get_block(name)[1], encoding).cpu())
        row_offset += len(batch_examples)
    for values, masks in poolable_masks.items():
        is_poolable = torch.cat(masks)[:, 0]
        if is_poolable.any() and not is_poolable.all():
            values[~is_poolable] = values[is_poolable].mean(0)

    step_blocks = []
    for step in schedule:
        blocks = {}
        for stream_count in step.position_counts.items():
            blocks |= blocks_by_stream_count[stream_count]
        step_blocks.append({name: blocks[name] for name in block_names if name in blocks})
    return step_blocks


def _select_graph_streams(step: Step) -> Step:
    """Return `step` with only the streams that the graph head reads."""
    return Step.from_counts({name: count for name, count in step.position_counts.items() if name in GRAPH_STREAMS})


def _list_pruned_streams(model: Model) -> list[str]:
    """Return the schedule's streams that have no weight in the blend, and that nothing with a weight depends on."""
    linear = model.classifier.linear
    recipe = model.info.recipe
    assert linear
    used_streams = {"global"}
    used_streams.update(get_block(name)[0].name for name, weights in linear.weights_by_block.items() if weights.any())
    for step, weight in zip(recipe.schedule, linear.graph_weight, strict=True):
        if weight:
            used_streams.update(_select_graph_streams(step).position_counts)
    if recipe.requires_objects or any(STREAMS[stream].is_picked for stream in used_streams):
        used_streams.add("objects")
    return [stream for stream in recipe.schedule[-1].position_counts if stream not in used_streams]


def train_graph_head(
    info: ModelInfo,
    examples: Examples,
    mean_blocks: Mapping[str, Tensor],
    checkpoint_name: str,
    checkpoints: Checkpoints | None,
    input_axes: Tensor | None = None,
    monitored_examples: Examples | None = None,
) -> Model:
    """Return a model of the graph head alone. Batches cycle through the schedule's steps, from a random one.

    The head's inputs are centred on `mean_blocks`, the N×D blocks `frames` and `objects`, where those are given.
    `input_axes` are those of `fit_input_axes`. `monitored_examples` are scored after every epoch, for the
    learning curve.
    """
    recipe = info.recipe
    device = examples.device
    steps = recipe.training_schedule
    with _initialization_lock:
        torch.manual_seed(recipe.seed)
        model = Model(info.model_copy(update={"paths": ("graph",), "gates": None})).to(device)
    classifier = model.classifier
    for block_name, input_layer in (("frames", classifier.frame_input), ("objects", classifier.object_input)):
        if block_name in mean_blocks and isinstance(input_layer, Standardise):
            input_layer.centre.copy_(mean_blocks[block_name].mean(0))
        if input_axes is not None:
            input_layer.axes = input_axes.to(device, copy=True)
    # Raw features can be loaded in the dtype of the matrix products. Standardising them needs float32.
    dtype = torch.bfloat16 if not mean_blocks and get_fastest_dtype(device) == torch.bfloat16 else torch.float32
    targets = torch.from_numpy(examples.targets).to(device)
    sample_weight = compute_sample_weights(torch.from_numpy(examples.targets), recipe.head.balance).to(device)

    def run_backward_pass(pass_examples: list[Example], rows: np.ndarray, step: Step, batch_size: int) -> Tensor:
        inputs = examples.collate_batch(pass_examples, _select_graph_streams(step), dtype)
        with make_training_autocast(device):
            logits = classifier(inputs, 0)
        losses = compute_sample_losses(logits.float(), targets[rows].float(), info.multilabel)
        loss = (sample_weight[rows] * losses).sum() / batch_size
        loss.backward()
        return loss.detach()

    def accumulate_gradients(batches: list[np.ndarray]) -> Iterator[Tensor]:
        step_index = int(batches[0][0]) % len(steps)  # the rows are shuffled
        for rows, batch_examples in zip(batches, examples.iter_batches(batches), strict=True):
            values_per_video = sum(stream_rows.arrays["features"].size for stream_rows in batch_examples[0].values())
            pass_size = max(1, VALUES_PER_PASS[device.type] // values_per_video)
            passes = [slice(start, start + pass_size) for start in range(0, len(rows), pass_size)]
            losses = [
                run_backward_pass(batch_examples[indices], rows[indices], steps[step_index], len(rows))
                for indices in passes
            ]
            step_index = (step_index + 1) % len(steps)
            yield torch.stack(losses).sum()

    @torch.no_grad()
    def score_monitored_examples() -> float:
        if monitored_examples is None:
            return np.nan
        last_step = _select_graph_streams(steps[-1])
        batches = (monitored_examples.collate_batch(batch, last_step) for batch in monitored_examples.iter_batches())
        logits = torch.cat([classifier(batch, 0) for batch in batches])
        return compute_primary_metric(logits.cpu().numpy(), monitored_examples.targets, info.multilabel)

    peak_loss = train_module(
        classifier,
        accumulate_gradients,
        len(examples),
        recipe.head,
        recipe.seed,
        checkpoint_name,
        checkpoints,
        score_monitored_examples,
        rate_factor=info.width / info.graph_width,  # an update changes a layer's output in proportion to its width
    )
    model.info = model.info.model_copy(update={"peak_losses": {"head": peak_loss}})
    return model


def train_fold_heads(
    info: ModelInfo,
    examples: Examples,
    splits: list[Split],
    mean_blocks: Mapping[str, Tensor],
    checkpoints: Checkpoints | None,
    input_axes: Tensor | None = None,
) -> list[tuple[Model, Examples, Examples]]:
    """Return for each split a graph head, its training examples and its held-out examples."""

    def train_fold_head(fold: int) -> tuple[Model, Examples, Examples]:
        fit_rows, held_out_rows = splits[fold]
        fit_examples = examples.select_subset(fit_rows.numpy())
        fit_blocks = {name: values[fit_rows] for name, values in mean_blocks.items()}
        monitored_examples = None
        if fold == 0:
            monitored_rows = _sample_rows(held_out_rows, MONITORED_VIDEO_COUNT, info.recipe.seed)
            monitored_examples = examples.select_subset(monitored_rows.numpy())
        name = f"head, fold {fold + 1}"
        head = train_graph_head(info, fit_examples, fit_blocks, name, checkpoints, input_axes, monitored_examples)
        return head, fit_examples, examples.select_subset(held_out_rows.numpy())

    # The paper's head has operations that are long enough for all threads, and batches too large to hold several.
    map_folds = map_concurrently if info.recipe.head.blend else map
    return list(map_folds(train_fold_head, range(len(splits))))


def cross_validate_graph_head(
    info: ModelInfo,
    examples: Examples,
    splits: list[Split],
    mean_blocks: Mapping[str, Tensor],
    checkpoints: Checkpoints | None,
    input_axes: Tensor | None = None,
) -> HeldOutPredictions:
    """Train a graph head for each split, and return their predictions for the held-out rows."""
    folds = train_fold_heads(info, examples, splits, mean_blocks, checkpoints, input_axes)
    logits = [
        np.array([result.logits for result in held_out_examples.iter_outcomes(head)])
        for head, _, held_out_examples in folds
    ]
    return HeldOutPredictions.from_graph_logits(torch.from_numpy(np.concatenate(logits)), examples, splits)


def _fit_open_set_score(
    open_set_score: OpenSetScore,
    logits: Tensor,
    mean_frames: Tensor,
    targets: Tensor,
    class_vectors: Tensor | None,
    splits: list[Split],
) -> Tensor:
    """Fill `open_set_score` so that its terms have equal variance, and return the held-out rows×steps scores.

    `logits` is held-out rows×steps×G, `mean_frames` N×steps×D, and `class_vectors` (of the class names) G×D.
    """

    def compute_centroids(rows: Tensor | slice) -> Tensor:
        return functional.normalize(targets[rows].T @ mean_frames[rows, -1])

    logits_by_split = logits.split([len(rows) for _, rows in splits])
    centroid_similarities = [
        compute_prototype_similarity(split_logits, mean_frames[held_out_rows], compute_centroids(fit_rows))
        for split_logits, (fit_rows, held_out_rows) in zip(logits_by_split, splits, strict=True)
    ]
    terms = [compute_centred_max_logit(logits), torch.cat(centroid_similarities)]
    prototypes = [compute_centroids(slice(None))]
    if class_vectors is not None:
        held_out_frames = mean_frames[torch.cat([rows for _, rows in splits])]
        terms.append(compute_prototype_similarity(logits, held_out_frames, class_vectors))
        prototypes.append(class_vectors)
    weights = torch.stack([1 / term.std(correction=0).clamp_min(1e-3) for term in terms])
    open_set_score.logit_weight.copy_(weights[0])
    open_set_score.prototypes.copy_(torch.stack(prototypes, -1) @ weights[1:])
    return torch.stack(terms, -1) @ weights


def train_classifier(
    info: ModelInfo, examples: Examples, class_vectors: Mapping[str, np.ndarray], checkpoints: Checkpoints | None = None
) -> tuple[Model, HeldOutPredictions | None]:
    """Return a model without gates and, with head.blend, the held-out predictions that the blend was fitted on.

    `class_vectors` has, by block, the G×width text embeddings of the class names.
    """
    if not info.recipe.head.blend:
        return train_graph_head(info, examples, {}, "head", checkpoints), None
    info = info.model_copy(update={"head_width": choose_head_width(len(examples), info.width)})
    with use_single_thread() if len(examples) < MIN_MULTITHREADED_VIDEOS else nullcontext():
        return _train_blend(info, examples, class_vectors, checkpoints)


def _train_blend(
    info: ModelInfo, examples: Examples, class_vectors: Mapping[str, np.ndarray], checkpoints: Checkpoints | None
) -> tuple[Model, HeldOutPredictions]:
    step_blocks = compute_step_blocks(Model(info), examples, info.recipe.schedule)
    last_blocks = step_blocks[-1]
    splits = make_splits(examples, last_blocks["frames"])
    block_widths = {name: values.shape[1] for name, values in last_blocks.items()}
    info = info.model_copy(update={"blocks": block_widths, "has_block_means": True})

    mean_blocks = {name: values for name, values in last_blocks.items() if name in ("frames", "objects")}
    input_axes = fit_input_axes(info, examples)
    graph_predictions, model = run_pair_concurrently(
        partial(cross_validate_graph_head, info, examples, splits, mean_blocks, checkpoints, input_axes),
        partial(train_graph_head, info, examples, mean_blocks, "head", checkpoints, input_axes),
    )
    model = model.copy_with_info(paths=("graph", "linear")).cpu()
    assert model.classifier.linear and model.open_set_score

    targets = torch.from_numpy(examples.targets).float()
    class_tensors = {name: torch.from_numpy(vectors) for name, vectors in class_vectors.items() if name in last_blocks}
    logits, blend_weights = fit_blend(
        info, model.classifier.linear, step_blocks, targets, class_tensors, splits, graph_predictions.logits
    )
    mean_frames = torch.stack([blocks["frames"] for blocks in step_blocks], 1)
    open_set_scores = _fit_open_set_score(
        model.open_set_score, logits, mean_frames, targets, class_tensors.get("frames"), splits
    )
    model = model.copy_with_info(blend_weights=blend_weights, pruned_streams=_list_pruned_streams(model))
    return model.to(examples.device), HeldOutPredictions(logits, graph_predictions.targets, open_set_scores)
