"""Features drawn from known classes, for testing training without videos or models."""

import numpy as np
import torch

from pipeline import config
from stages.pretrained_metadata import PretrainedMetadata
from stages.train_gates import train_gates
from stages.train_head import train_head
from vigat.method.policy import plan_examined_positions
from vigat.streams.costs import Costs
from vigat.streams.positions import select_spaced_positions
from vigat.training.examples import Examples, StreamRows
from vigat.training.metrics import compute_primary_metric

WIDTH = 24
OBJECTS_PER_FRAME = 3
SCHEDULES = {"fast": [[2, 1], [4, 2], [8, 3], [16, 4]], "glance": [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]}
COSTS = Costs(seen_frame=17, examined_frame=15, object=0)


def make_recipe(name="fast", **overrides):
    """Return the recipe `name` with short training, and with no streams but `global` and `objects`."""
    settings = {"recipe": name, "head": {"epochs": 2, "folds": 3, "scene_distance": 0}}
    if name in SCHEDULES:
        settings |= {"frames": {"count": 16}, "schedule": SCHEDULES[name], "events": None}
    return config.load(config.merge_settings(settings, overrides)).method


def make_small_paper_recipe(head_epochs=12, **gate_settings):
    return make_recipe(
        "paper",
        frames={"count": 6},
        schedule=[[6, 1], [6, 3], [6, 5]],
        head={"epochs": head_epochs, "batch": 16},
        gates={"epochs": 3, **gate_settings},
    )


def make_class_centres(class_count):
    """Return class_count×WIDTH orthonormal vectors. A smaller count gives a prefix of a larger one's."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0][:class_count]


def make_one_hot_targets(class_sizes):
    return np.repeat(np.eye(len(class_sizes), dtype=bool), class_sizes, 0)


def make_examples(recipe, targets, seed=0, video_noise=0.25, frame_noise=0.6):
    """Return examples whose features are their classes' centres plus Gaussian noise for each video and each frame."""
    generator = np.random.default_rng(seed)
    last_step = recipe.training_schedule[-1]
    video_count, class_count = targets.shape
    videos = targets @ make_class_centres(class_count) + generator.normal(0, video_noise, (video_count, WIDTH)) + 0.2
    frames = videos[:, None] + generator.normal(0, frame_noise, (video_count, last_step.seen, WIDTH))
    slots_shape = (video_count, last_step.examined, OBJECTS_PER_FRAME)
    objects = videos[:, None, None] + generator.normal(0, 2, (*slots_shape, WIDTH))
    scores = generator.random(slots_shape, np.float32) * (generator.random(slots_shape) > 0.3)

    seen_positions = select_spaced_positions(recipe.frames.count, last_step.seen)
    examples = []
    for index, features in enumerate(frames.astype(np.float16)):
        examined_positions = plan_examined_positions(features, recipe.training_schedule, recipe.frames.count)
        object_arrays = {"features": objects[index].astype(np.float16), "scores": scores[index]}
        examples.append(
            {
                "global": StreamRows(seen_positions, {"features": features}),
                "objects": StreamRows(examined_positions, object_arrays),
            }
        )
    ids = np.arange(video_count)
    return Examples(recipe, examples.__getitem__, ids, targets, ids.astype(str), torch.device("cpu"))


def make_class_examples(recipe, class_sizes, **options):
    """Return single-label examples. `options` are those of make_examples."""
    return make_examples(recipe, make_one_hot_targets(class_sizes), **options)


def train_model(examples, class_vectors=None, multilabel=False, checkpoints=None):
    """Return a trained model with its gates, and its held-out predictions."""
    classes = [f"class_{index}" for index in range(examples.targets.shape[1])]
    vectors_by_block = {} if class_vectors is None else {"frames": class_vectors.astype(np.float32)}
    metadata = PretrainedMetadata(COSTS, [], vectors_by_block)
    head, held_out = train_head(examples, classes, multilabel, metadata, checkpoints)
    return train_gates(head, examples, held_out, checkpoints)


def compute_final_logits(model, examples, **options):
    """Return the N×G logits at each video's exit step. `options` are those of Examples.iter_outcomes."""
    return np.array([result.logits[-1] for result in examples.iter_outcomes(model, **options)])


def compute_accuracy(model, examples, **options):
    logits = compute_final_logits(model, examples, **options)
    return compute_primary_metric(logits, examples.targets, model.info.multilabel)


class SimulatedKill(Exception):
    pass


class MemoryCheckpoints:
    """Checkpoints in memory. Each save whose ordinal is in `fatal_saves` raises SimulatedKill once it is stored."""

    def __init__(self, fatal_saves=()):
        self.contents = {}
        self.fatal_saves = fatal_saves
        self.save_count = 0

    def load(self, name):
        return self.contents.get(name)

    def save(self, name, content):
        self.contents[name] = content
        self.save_count += 1
        if self.save_count in self.fatal_saves:
            raise SimulatedKill


class ArraySource:
    """A feature source in memory: videos×P×D `frames` and videos×P×K×D `objects`, whose scores are all 1."""

    def __init__(self, frames, objects):
        self.frames = frames
        self.objects = objects

    def extract(self, requests, upcoming=None):
        return {
            stream: {video: self.read_rows(stream, video, positions) for video, positions in positions_by_video.items()}
            for stream, positions_by_video in requests.items()
        }

    def read_rows(self, stream, video, positions):
        if stream == "global":
            return {"features": self.frames[video, list(positions)]}
        features = self.objects[video, list(positions)]
        return {"features": features, "scores": np.ones(features.shape[:2], np.float32)}
