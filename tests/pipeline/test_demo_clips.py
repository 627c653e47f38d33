import pytest

import vigat
from pipeline.demo_clips import CLIPS_PER_CLASS, PHOTOGRAPHS, generate_clips


@pytest.mark.slow
def test_generated_clips_are_distinct_and_decodable(tmp_path):
    clips = list(generate_clips(tmp_path).rglob("*.mp4"))
    assert len({clip.read_bytes() for clip in clips}) == len(PHOTOGRAPHS) * sum(CLIPS_PER_CLASS.values())
    first_frame, last_frame = vigat.sample_frames(clips[0], 2).images
    assert first_frame.std() > 10
    assert (first_frame != last_frame).any()
