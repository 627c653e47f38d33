from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from pipeline import config
from tests.support.encoders import mock_gpu
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.features.batching import choose_clip_batch_size, iter_video_batches
from vigat.video import Clip
from vigat.video.source import VideoSource


@pytest.mark.parametrize("memory_gib", [8, 24, 80])
def test_first_step_of_shard_fills_gpu_batch(monkeypatch, memory_gib):
    mock_gpu(monkeypatch, (8, 9), memory_gib)
    recipe = config.load({}).method
    runtime = Runtime.choose("cuda")
    video_count = choose_clip_batch_size(Pretrained(recipe, runtime))
    assert video_count * recipe.schedule[0].seen == runtime.batch_size >= 64
    assert 3 * runtime.max_kv_cache_bytes < (memory_gib << 30) / 3


def test_next_batch_is_decoding_before_current_is_yielded():
    pretrained = Pretrained(config.load({"events": None}).method, Runtime.choose("cpu"))
    pretrained.loaded_models["backbone"] = None  # so that no weights are loaded
    decoded_clips = []
    decoders = SimpleNamespace(submit_requests=lambda clip, *_: decoded_clips.append(clip) or Future())
    batch_size = choose_clip_batch_size(pretrained)
    sources = (VideoSource(Clip(f"{index}.mp4")) for index in range(3 * batch_size))
    pass_counts = [len(decoded_clips) for _ in iter_video_batches(sources, pretrained, decoders)]
    assert pass_counts == [2 * batch_size, 3 * batch_size, 3 * batch_size]
