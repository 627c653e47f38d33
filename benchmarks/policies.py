"""Print the table of policies on untrimmed video, of docs/paper.md.

    python -m benchmarks.policies EVENTS.csv POLICY_DIRECTORY CLASSIFIER_DIRECTORY FEATURE_STEP POOL_SIZE

Each directory has an ID.npy of T×D for every video of EVENTS.csv (id,label,start,end,split). A policy sees the first
directory's features at POOL_SIZE evenly spaced points, and selects some. A ridge then classifies the video from the
second's at those points alone, so only the selection differs between policies. True times are used only for scoring.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from tabulate import tabulate
from torch import Tensor
from torch.nn import functional

from vigat.method.head import Head
from vigat.method.policy import compute_cosine_wids, select_frames
from vigat.temporal.info import COMPONENT_COUNT
from vigat.temporal.instance_scorers import score_points
from vigat.training.bags import Bags
from vigat.training.event_inference import choose_scorer
from vigat.training.folds import assign_folds
from vigat.training.metrics import compute_primary_metric, encode_targets

SELECTION_COUNTS = (2, 4, 8)
FOLD_COUNT = 4
HEAD_EPOCHS = 60
HEAD_BATCH_SIZE = 32
RANDOM_REPEATS = 10

type Policy = Callable[[int], Tensor]  # from a count to the selected indices, videos×count


def read_pools(directory: Path, ids: list[str], pool_size: int) -> tuple[Tensor, np.ndarray]:
    """Return each video's unit vectors at evenly spaced rows (videos×pool×D), and the indices of those rows."""
    videos = [np.load(directory / f"{id}.npy").astype(np.float32) for id in ids]
    indices = np.array([(np.arange(pool_size) + 0.5) * len(rows) / pool_size for rows in videos]).astype(int)
    features = torch.from_numpy(np.stack([rows[points] for rows, points in zip(videos, indices, strict=True)]))
    return functional.normalize(features.sqrt() if features.min() >= 0 else features, dim=2), indices


def project_features(features: Tensor, is_train: np.ndarray) -> Tensor:
    """Return half-whitened principal components of unit variance."""
    pca = PCA(COMPONENT_COUNT, random_state=0).fit(features[is_train].flatten(0, 1))
    components = pca.transform(features.flatten(0, 1)) / pca.explained_variance_**0.25
    return torch.from_numpy(components / components.std()).float().unflatten(0, features.shape[:2])


def train_wids(components: Tensor, targets: Tensor, is_train: np.ndarray) -> Tensor:
    """Return the WiDs of the paper's head, trained on the frames alone."""
    head = Head(COMPONENT_COUNT, targets.shape[1])
    optimizer = torch.optim.Adam(head.parameters())
    inputs = components / COMPONENT_COUNT**0.5
    train_rows = torch.from_numpy(np.flatnonzero(is_train))
    for _ in range(HEAD_EPOCHS):
        for rows in train_rows[torch.randperm(len(train_rows))].split(HEAD_BATCH_SIZE):
            delta, _ = head.graph(inputs[rows])
            functional.cross_entropy(head(delta, delta * 0), functional.normalize(targets[rows], 1)).backward()
            optimizer.step()
            optimizer.zero_grad()
    return head.graph(inputs)[1].detach()


def train_activations(components: Tensor, targets: Tensor, is_train: np.ndarray, classes: list[str]) -> Tensor:
    """Return the instance scorer's highest activation at each point, held out for the training videos."""
    folds = np.full(len(targets), -1)
    folds[is_train] = assign_folds(targets[is_train].bool().numpy(), np.flatnonzero(is_train).tolist(), FOLD_COUNT, 0)
    videos = components[:, :, None]
    text_scores = torch.zeros(*components.shape[:2], len(classes))
    bags = Bags(list(videos[is_train]), list(text_scores[is_train]), targets[is_train], torch.tensor(folds[is_train]))
    scorer = choose_scorer(bags, classes, torch.device("cpu"))[0].scorer
    scores = [
        score_points(scorer, video, text, None if fold < 0 else fold)
        for video, text, fold in zip(videos, text_scores, folds.tolist(), strict=True)
    ]
    return torch.stack([video_scores.activations.amax(1) for video_scores in scores])


def score_selection(selected: Tensor, classifier_features: Tensor, targets: np.ndarray, is_train: np.ndarray) -> float:
    inputs = classifier_features.take_along_dim(selected[..., None], 1).mean(1).numpy()
    ridge = RidgeCV(np.geomspace(1, 1e4, 9)).fit(inputs[is_train], targets[is_train].astype(float))
    return compute_primary_metric(ridge.predict(inputs[~is_train]), targets[~is_train], targets.sum(1).max() > 1)


def main(events_path: Path, policy_directory: Path, classifier_directory: Path, step: float, pool_size: int) -> None:
    torch.manual_seed(0)
    events = defaultdict(list)
    with events_path.open() as file:
        for row in csv.DictReader(file):
            events[row["id"]].append(row)
    classes = sorted({row["label"] for rows in events.values() for row in rows})
    targets = encode_targets([[row["label"] for row in rows] for rows in events.values()], classes)
    is_train = np.array([rows[0]["split"] == "train" for rows in events.values()])
    policy_features, indices = read_pools(policy_directory, list(events), pool_size)
    classifier_features = project_features(read_pools(classifier_directory, list(events), pool_size)[0], is_train)
    is_event = torch.tensor(
        [
            [any(float(row["start"]) <= time <= float(row["end"]) for row in rows) for time in times]
            for rows, times in zip(events.values(), ((indices + 0.5) * step).tolist(), strict=True)
        ]
    )
    components = project_features(policy_features, is_train)
    float_targets = torch.from_numpy(targets).float()
    activations = train_activations(components, float_targets, is_train, classes)
    policies: dict[str, Policy] = {
        "random": lambda count: torch.rand(is_event.shape).topk(count).indices,
        "evenly spaced": lambda count: ((torch.arange(count) + 0.5) * pool_size / count).long().expand(len(events), -1),
        "cosine WiDs and diversity": partial(select_frames, policy_features, compute_cosine_wids(policy_features)),
        "trained WiDs and diversity": partial(
            select_frames, policy_features, train_wids(components, float_targets, is_train)
        ),
        "instance scores": lambda count: activations.topk(count).indices,
    }
    table = []
    for name, policy in policies.items():
        repeats = range(RANDOM_REPEATS if name == "random" else 1)
        scores = [
            np.mean([score_selection(policy(count), classifier_features, targets, is_train) for _ in repeats])
            for count in SELECTION_COUNTS
        ]
        table.append([name, *scores, 100 * float(is_event.gather(1, policy(2))[~is_train].float().mean())])
    print(tabulate(table, ["policy", *SELECTION_COUNTS, "first two in an event, %"], floatfmt=".0f"))
    all_points = torch.arange(pool_size).expand(len(events), -1)
    print(f"all {pool_size} points: {score_selection(all_points, classifier_features, targets, is_train):.0f}")


if __name__ == "__main__":
    *path_names, step_text, pool_text = sys.argv[1:]
    main(*map(Path, path_names), float(step_text), int(pool_text))
