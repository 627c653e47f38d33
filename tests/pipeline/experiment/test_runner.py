import random
from itertools import chain

from pipeline.experiment.runner import split_into_shards


def test_shards_fill_a_gpu_batch_on_a_small_dataset():
    sizes = [len(shard) for shard in split_into_shards(range(268), min_size=32, max_size=128, thread_count=3)]
    assert sizes == [32] * 8 + [12]


def test_shards_keep_order_and_limits_and_occupy_the_threads():
    rng = random.Random(0)
    for _ in range(200):
        thread_count = rng.randint(1, 8)
        items = range(thread_count * rng.randint(1, 100))
        max_size = rng.randint(1, 128)
        shards = split_into_shards(items, rng.randint(0, 64), max_size, thread_count)
        assert list(chain(*shards)) == list(items)
        assert all(1 <= len(shard) <= max_size for shard in shards)
        assert len(shards) >= thread_count
