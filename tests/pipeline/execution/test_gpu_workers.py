"""Device selection and worker setup for GPUs, with torch and Dask mocked."""

import logging
from types import SimpleNamespace

import pytest

from pipeline import config
from pipeline.execution import worker
from pipeline.execution.cluster import build_worker_specs, choose_devices
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError


@pytest.mark.parametrize("gpu_count", [1, 4])
def test_old_driver_is_reported_unless_cpu_is_requested(monkeypatch, caplog, gpu_count):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for select_device in (lambda: choose_devices(None), lambda: choose_devices("0"), Runtime.choose):
        with pytest.raises(VigatError, match=r"driver is too old.*--devices cpu"):
            select_device()
    with caplog.at_level(logging.INFO):
        assert choose_devices("cpu") == ["cpu"]
    assert "device:    cpu" in caplog.text


def test_mps_worker_has_one_thread():
    assert build_worker_specs(["mps"], 8, {})["mps"]["options"]["nthreads"] == 1


@pytest.mark.slow
def test_gpu_worker_uses_all_cores_and_reuses_models(monkeypatch, tiny_settings):
    monkeypatch.setattr("distributed.get_worker", lambda: SimpleNamespace(state=SimpleNamespace(nthreads=3)))
    monkeypatch.setattr("dask.system.CPU_COUNT", 8)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    monkeypatch.setattr(worker, "tune_allocator", lambda: None)

    def set_up_worker(overrides):
        settings = config.load(config.merge_settings(tiny_settings, overrides))
        layout = SimpleNamespace(recipe=settings.method)
        return worker._prepare_worker(worker.WorkerConfig(layout, settings.compute, False, "cpu"))

    try:
        first_models, reader = set_up_worker({})
        backbone = first_models.backbone
        detector = first_models.detector
        second_models, _ = set_up_worker({"seed": 1, "detector": {"max_objects": 2}})
    finally:
        worker._get_resources.cache_clear()
    assert reader.process_count == 8
    assert second_models.recipe.seed == 1
    assert second_models.backbone is backbone
    assert second_models.detector is not detector
