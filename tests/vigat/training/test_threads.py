from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event

import pytest
import torch

from vigat.dropout import sample_dropout_mask, seed_dropout
from vigat.training.scalars import listen_to_scalars, report_scalar
from vigat.training.threads import map_concurrently, raise_if_cancelled, run_concurrently, use_single_thread

HOST_THREAD_COUNT = 3


@pytest.fixture(autouse=True)
def host_thread_count():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(HOST_THREAD_COUNT)
    yield
    torch.set_num_threads(previous_count)


def get_count_of_new_thread():
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(torch.get_num_threads).result()


def test_single_thread_affects_only_the_calling_thread_until_the_block_ends():
    with pytest.raises(KeyError), use_single_thread():
        assert (torch.get_num_threads(), get_count_of_new_thread()) == (1, HOST_THREAD_COUNT)
        raise KeyError
    assert (torch.get_num_threads(), get_count_of_new_thread()) == (HOST_THREAD_COUNT, HOST_THREAD_COUNT)


def test_tasks_have_one_thread_and_the_callers_listener():
    def run_task(index):
        report_scalar("loss", 0, index)
        return index, torch.get_num_threads()

    steps = []
    with listen_to_scalars(lambda tag, value, step: steps.append(step)):
        assert map_concurrently(run_task, range(5)) == [(index, 1) for index in range(5)]
    assert sorted(steps) == list(range(5))
    assert (torch.get_num_threads(), get_count_of_new_thread()) == (HOST_THREAD_COUNT, HOST_THREAD_COUNT)


def test_failure_is_raised_and_cancels_a_siblings_nested_task():
    has_started = Event()
    errors = []

    def run_until_cancelled():
        has_started.set()
        with pytest.raises(CancelledError) as raised:
            while True:
                raise_if_cancelled()
        errors.append(raised.type)

    def raise_error():
        has_started.wait()
        raise KeyError

    with pytest.raises(KeyError):
        run_concurrently([lambda: run_concurrently([run_until_cancelled]), raise_error])
    assert errors == [CancelledError]


def test_seeded_dropout_is_the_same_in_concurrent_tasks():
    def sample_masks(seed):
        with seed_dropout(seed):
            return torch.cat([sample_dropout_mask(torch.empty(100), 0.25) for _ in range(50)])

    first, second, other = map_concurrently(sample_masks, [1, 1, 2])
    assert first.equal(second) and not first.equal(other)
    assert first.mean() == pytest.approx(1, abs=0.03)
