"""Reading training examples in batches."""

import weakref
from dataclasses import replace

import numpy as np

from tests.support.synthetic_features import (
    make_class_examples,
    make_recipe,
)


def test_batch_iteration_holds_bounded_number_of_examples():
    live_examples = weakref.WeakValueDictionary()

    def read_example(video_id):
        example = live_examples[video_id] = np.zeros(1)
        return example

    examples = replace(make_class_examples(make_recipe(), [1, 1]), read_example=read_example, ids=np.arange(2000))
    example_count = 0
    for batch in examples.iter_batches():
        example_count += len(batch)
        assert len(live_examples) < 400
    assert example_count == 2000
