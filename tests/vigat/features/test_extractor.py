import gc
import random
import weakref
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from pipeline.config import load
from tests.support.tiny import write_clip
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.features.extractor import FeatureExtractor
from vigat.temporal.grid import Grid
from vigat.video import Clip, DecoderPool
from vigat.video.source import VideoSource

pytestmark = pytest.mark.slow


class CountingPool(DecoderPool):
    """Records the clip of every decoding pass."""

    def __init__(self):
        super().__init__(1, timeout=60)
        self.decoded_clips = []

    def submit_requests(self, clip, *arguments):
        self.decoded_clips.append(clip)
        return super().submit_requests(clip, *arguments)


@pytest.fixture(scope="module")
def pretrained(tiny_settings):
    return Pretrained(load(tiny_settings).method, Runtime.choose("cpu", "float32"))


@pytest.fixture(scope="module")
def sources(colour_dataset):
    return [VideoSource(Clip(str(path))) for path in sorted(colour_dataset.glob("val/*/*.mp4"))]


@pytest.fixture(scope="module")
def shared_decoders():
    with closing(CountingPool()) as decoders:
        yield decoders


@pytest.fixture
def decoders(shared_decoders):
    shared_decoders.decoded_clips.clear()
    return shared_decoders


@pytest.fixture
def extractor(pretrained, decoders):
    return FeatureExtractor(pretrained, decoders)


def test_all_streams_share_one_decoding_pass(extractor, decoders, sources):
    positions = dict.fromkeys(sources[:2], (1, 5))
    features = extractor.extract(dict.fromkeys(["global", "motion", "flow", "objects", "actor"], positions))
    assert decoders.decoded_clips == [source.clip for source in sources[:2]]
    assert all(len(rows["features"]) == 2 for by_source in features.values() for rows in by_source.values())


def test_stream_planned_from_upstream_adds_one_pass(extractor, decoders, sources):
    features = extractor.extract({"actor_motion": {sources[0]: [1, 5]}})
    assert len(decoders.decoded_clips) == 2
    assert len(features["actor_motion"][sources[0]]["features"]) == 2


@pytest.mark.parametrize(("stream", "expected_pass_count"), [("motion", 1), ("global", 2)])
def test_upcoming_frames_are_decoded_only_with_bursts(extractor, decoders, sources, stream, expected_pass_count):
    upcoming = {"global": {sources[0]: [0, 7]}}
    extractor.extract({stream: {sources[0]: [3]}}, upcoming)
    extractor.extract(upcoming)
    assert len(decoders.decoded_clips) == expected_pass_count


def test_prefetch_serves_extraction_and_duration(extractor, decoders, sources, monkeypatch):
    requests = {"global": dict.fromkeys(sources[:2], (2, 6))}
    extractor.prefetch(requests)
    assert len(decoders.decoded_clips) == 2
    monkeypatch.setattr(decoders, "submit_duration", None)
    assert extractor.measure_durations(sources[:2]) == dict.fromkeys(sources[:2], pytest.approx(2))
    assert list(extractor.extract(requests)["global"]) == sources[:2]
    assert len(decoders.decoded_clips) == 2


def test_backbone_batches_span_videos_and_skip_cached_rows(extractor, pretrained, sources, monkeypatch):
    batch_sizes = []
    tower = pretrained.backbone.tower
    encode = tower.encode
    monkeypatch.setattr(tower, "encode", lambda images, keep: batch_sizes.append(len(images)) or encode(images, keep))
    extractor.extract({"global": dict.fromkeys(sources, (2, 6))})
    extractor.extract({"global": dict.fromkeys(sources, (2, 4, 6))})
    assert batch_sizes == [8, 4, 6]


@pytest.mark.parametrize("seed", range(3))
def test_rows_do_not_depend_on_request_order(pretrained, decoders, sources, seed):
    rng = random.Random(seed)
    streams = ["frames", "global", "motion", "actor_motion"]
    positions = {source: rng.sample(range(8), 2) for source in rng.sample(sources, 2)}
    expected = FeatureExtractor(pretrained, decoders).extract(dict.fromkeys(streams, positions))
    extractor = FeatureExtractor(pretrained, decoders)
    cases = [(stream, source, row) for stream in streams for source in positions for row in range(2)]
    for stream, source, row in rng.sample(cases, len(cases)):
        actual = extractor.extract({stream: {source: [positions[source][row]]}})[stream][source]
        for name, values in actual.items():
            np.testing.assert_allclose(values[0], expected[stream][source][name][row], atol=5e-3)


def test_unreadable_video_is_omitted_from_every_stream(extractor, sources, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    broken = VideoSource(Clip(str(tmp_path / "broken.mp4")))
    features = extractor.extract(dict.fromkeys(["global", "motion"], dict.fromkeys([broken, sources[0]], (0,))))
    assert [list(by_source) for by_source in features.values()] == [[sources[0]]] * 2
    assert list(extractor.failure_reasons) == [broken]
    assert "broken.mp4" in extractor.failure_reasons[broken]


def test_overlapping_spans_share_grid_pages(extractor, decoders, tmp_path):
    path = str(write_clip(tmp_path / "long.mp4", ["red", "blue"], seed=0, seconds_per_colour=4))
    spans = [VideoSource(Clip(path, start, start + 2, snap=0.1)) for start in (5.5, 6)]  # page 1 starts at 6.4 s
    positions = range(extractor.pretrained.recipe.frames.count)
    features = extractor.extract({"frames": dict.fromkeys(spans, positions)})["frames"]
    assert decoders.decoded_clips == [Grid(8, 0.1).make_page_clip(path, page) for page in (0, 1)]
    for span in spans:
        expected = decoders.sample(span.clip, len(positions)).result().indices
        assert features[span]["indices"].tolist() == expected.tolist()


def test_failed_video_creates_no_reference_cycle(pretrained, decoders, tmp_path):
    (tmp_path / "broken.mp4").write_text("not a video")
    broken = VideoSource(Clip(str(tmp_path / "broken.mp4")))
    gc.disable()
    try:
        extractor = FeatureExtractor(pretrained, decoders)
        assert not extractor.measure_durations([broken])
        assert not extractor.extract({"global": {broken: [0]}})["global"]
        reference = weakref.ref(extractor)
        del extractor
        assert reference() is None
    finally:
        gc.enable()


def test_kv_caches_stay_within_byte_limit(pretrained, decoders, sources, monkeypatch):
    positions = {sources[0]: range(8)}
    expected = FeatureExtractor(pretrained, decoders).extract({"objects": positions})["objects"][sources[0]]
    byte_limit = 3 * pretrained.backbone.kv_cache_bytes
    monkeypatch.setattr(pretrained.runtime, "max_kv_cache_bytes", byte_limit)
    extractor = FeatureExtractor(pretrained, decoders)
    extractor.extract({"global": positions})
    assert sum(kv_cache.nbytes for kv_cache in extractor._batch._kv_caches.values()) == byte_limit
    actual = extractor.extract({"objects": positions})["objects"][sources[0]]
    assert actual["features"] == pytest.approx(expected["features"], abs=1e-2)


def test_identical_frames_share_one_backbone_pass(extractor, pretrained, tmp_path, monkeypatch):
    distinct_images = np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8)
    for index, image_index in enumerate([0, 0, 1, 0, 1, 1, 0, 0]):
        Image.fromarray(distinct_images[image_index]).save(tmp_path / f"{index}.png")
    source = VideoSource(Clip(str(tmp_path)))
    images = [frames.images[0] for frames in extractor.read_frames(source, range(8))]
    expected = [vector for vector, _ in pretrained.backbone.encode_frames(images)]
    encode_frames = Mock(wraps=pretrained.backbone.encode_frames)
    monkeypatch.setattr(pretrained.backbone, "encode_frames", encode_frames)

    features = extractor.extract({"global": {source: range(8)}})["global"][source]["features"]

    assert sum(len(call.args[0]) for call in encode_frames.call_args_list) == 2
    np.testing.assert_allclose(features, expected, atol=2e-3)
