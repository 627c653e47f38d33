"""Label Studio's JSON."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.annotations import draw_events, make_video_info, read_events
from vigat.errors import VigatError


def make_range(label, first_frame, last_frame):
    value = {"ranges": [{"start": first_frame, "end": last_frame}], "timelinelabels": [label]}
    return {"id": f"{label}{first_frame}", "from_name": "labels", "value": value}


def make_task(*results, video="a.mp4", **fields):
    return {"data": {"video": video}, "annotations": [{"completed_by": 1, "result": list(results)}]} | fields


@settings(max_examples=20)
@given(draw_events(units_per_second=25), st.sampled_from(["export", "minimal", "webhook", "storage"]))
def test_every_form_gives_inclusive_ranges_from_frame_1(tmp_path_factory, events, form):
    results = [make_range(label, round(25 * start) + 1, round(25 * end)) for label, start, end in events]
    data = {"video": "a.mp4", "fps": 25}
    document = {
        "export": [make_task(*results, data=data)],
        "minimal": [data | {"labels": [result["value"] for result in results], "annotation_id": 1}],
        "storage": {"result": results, "task": {"data": data}},
        "webhook": {
            "annotation": {"result": results},
            "task": {"data": {"video": "a.mp4", "interval": 0.04}},
            "project": {"label_config": "<View><Video name='v' value='$video' frameRate='$interval'/></View>"},
        },
    }[form]
    assert read_events(tmp_path_factory.mktemp("tasks") / "x.json", document) == [("a.mp4", *event) for event in events]


@pytest.mark.parametrize(
    ("url", "expected_name"),
    [
        ("/data/upload/3/0a1b2c3d-my%20day.mp4", "my day.mp4"),
        ("/data/local-files/?d=videos/a+b.mp4", "videos/a+b.mp4"),
        ("s3://bucket/videos/a.mp4", "videos/a.mp4"),
        ("https://example.org/a.mp4?signature=1", "a.mp4"),
        ("/tasks/1/presign/?fileuri=czM6Ly9iL2EubXA0", "a.mp4"),
    ],
)
def test_video_name_is_decoded_from_its_url(tmp_path, url, expected_name):
    task = make_task(make_range("walk", 1, 10), video=url)
    assert read_events(tmp_path / "x.json", [task], fps=10) == [(expected_name, "walk", 0, 1)]


def test_frame_rate_of_the_video_is_used_only_if_the_default_is_impossible(tmp_path):
    path = tmp_path / "x.json"
    videos = {"a.mp4": make_video_info(300, 30)}
    assert read_events(path, [make_task(make_range("walk", 31, 300))], videos) == [("a.mp4", "walk", 1, 10)]
    with pytest.raises(VigatError, match=r"a.mp4 has 30 frames a second.*annotations.fps=RATE.*or 24"):
        read_events(path, [make_task(make_range("walk", 31, 200))], videos)


def test_audio_spans_boxes_and_choices(tmp_path):
    span = {"start": 1.5, "end": 2.5}
    keyframes = [(10, True), (20, False), (30, True)]
    sequence = [{"frame": frame, "enabled": enabled, "time": frame / 10} for frame, enabled in keyframes]
    tasks = [
        make_task(
            {"id": "r", "value": span | {"labels": ["kick"]}}, {"id": "r", "value": span | {"choices": ["left"]}}
        ),
        make_task({"value": {"sequence": sequence, "framesCount": 50, "labels": ["cat"]}}, video="b.mp4"),
        make_task({"value": {"choices": ["indoor"]}}, video="c.mp4"),
    ]
    assert read_events(tmp_path / "x.json", tasks, label_format="{label} {modifiers}") == [
        ("a.mp4", "kick left", 1.5, 2.5),
        ("b.mp4", "cat", 0.9, 2),
        ("b.mp4", "cat", 2.9, 5),
        ("c.mp4", "indoor", None, None),
    ]


def test_one_annotation_of_each_task_counts(tmp_path):
    path = tmp_path / "x.json"
    annotations = [{"completed_by": user, "result": [make_range("walk", 1, user)]} for user in (1, 2, 3)]
    annotations[2]["was_cancelled"] = True
    unannotated_task = make_task(video="b.mp4", annotations=[], predictions=[{"result": [make_range("run", 1, 2)]}])
    tasks = [make_task(annotations=annotations), unannotated_task]
    with pytest.raises(VigatError, match="task 1 has 2 different annotations, by 1 and 2"):
        read_events(path, tasks, fps=1)
    assert read_events(path, tasks, fps=1, annotators=["1"]) == [("a.mp4", "walk", 0, 1)]
    annotations[1]["ground_truth"] = True
    assert read_events(path, tasks, fps=1) == [("a.mp4", "walk", 0, 2)]
    assert read_events(path, [unannotated_task], fps=1) == [("b.mp4", "run", 0, 2)]


def test_exact_times_apply_until_the_range_is_edited(tmp_path):
    results = [make_range("walk", 11, last_frame) | {"meta": {"seconds": [1.01, 1.99]}} for last_frame in (20, 30)]
    events = read_events(tmp_path / "x.json", [make_task(*results)], fps=10)
    assert sorted(event[2:] for event in events) == [(1, 3), (1.01, 1.99)]


def test_real_webhook_payload(shared_directory):
    events = read_events(shared_directory / "data/annotations/label_studio/test_timeline_labels_1.json", None)
    assert [event[1:] for event in events] == [("Car", 0, 0.4), ("croquet_ball", 0.16, 0.6)]
