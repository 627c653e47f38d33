"""Public datasets: their published lists, and their files in the layouts of their downloads."""

import json
from pathlib import Path

import pytest

from pipeline.datasets import DATASET_NAMES, DatasetNotFoundError
from tests.support.datasets import (
    count_splits,
    index_videos_by_id,
    load_dataset,
    write_files,
)
from vigat.errors import VigatError

KINETICS_HEADER = "label,youtube_id,time_start,time_end,split,is_cc\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "split_counts", "class_count", "video_id", "labels"),
    [
        ("minikinetics", {"train": 80000, "val": 5000}, 200, "-WKCwDRp_jk_000000_000010", ("abseiling",)),
        ("kinetics400", {"val": 19906, "test": 38685}, 400, "--6bJUbfpnQ_000017_000027", ()),
        ("activitynet", {"train": 10014, "val": 4921}, 200, "PLek2e8NlKc", ("Kneeling",)),
        ("ucf101", {"train": 9537, "val": 3783}, 101, "Archery/v_Archery_g01_c01.avi", ("Archery",)),
        ("hmdb51", {"train": 210, "val": 90}, 3, "catch/Ballfangen_catch_u_cm_np1_fr_goo_0.avi", ("catch",)),
    ],
)
def test_published_lists_give_expected_splits_and_classes(
    shared_directory, name, split_counts, class_count, video_id, labels
):
    dataset = load_dataset(name, shared_directory / "data/lists" / name, require_files=False)
    assert count_splits(dataset) == split_counts
    assert len(dataset.classes) == class_count
    assert index_videos_by_id(dataset)[video_id].labels == labels
    assert dataset.multilabel == (name == "activitynet")
    assert dataset.notes == dataset.warnings == []  # so no group has clips in both train and val


@pytest.mark.slow
def test_bare_ids_select_subset_of_kinetics400(shared_directory):
    root = shared_directory / "data/lists/kinetics400"
    subset_directory = shared_directory / "data/lists/minikinetics"
    with pytest.raises(VigatError, match=r"400 classes.*--val-list"):
        load_dataset("minikinetics", root, require_files=False)
    dataset = load_dataset("minikinetics", root, None, subset_directory / "val_ytid_list.txt", require_files=False)
    assert count_splits(dataset) == {"val": 5000}
    assert dataset == load_dataset("minikinetics", root, None, subset_directory / "val_k200.csv", require_files=False)


@pytest.mark.slow
def test_numeric_mini_kinetics_list_keeps_numeric_order(shared_directory, tmp_path):
    list_path = shared_directory / "data/lists/minikinetics/mini_kinetics_val.txt"
    dataset = load_dataset("minikinetics", tmp_path, None, list_path, require_files=False)
    assert count_splits(dataset) == {"val": 9864}
    assert dataset.classes == [str(number) for number in range(200)]


def test_real_video_directories_give_expected_splits(shared_directory):
    kinetics = load_dataset("minikinetics", shared_directory / "data/kinetics20")
    assert (count_splits(kinetics), len(kinetics.classes)) == ({"train": 140, "val": 80}, 20)
    assert all(Path(video.path).stem == video.id and video.start is None for video in kinetics.videos)
    assert load_dataset(shared_directory / "data/kinetics20").videos == kinetics.videos
    workout = load_dataset(shared_directory / "data/workout10", val_fraction=0.2)
    assert (count_splits(workout), len(workout.classes)) == ({"train": 180, "val": 69}, 10)
    assert len({video.group for video in workout.videos}) == 249


def test_kinetics_rows_resolve_trimmed_untrimmed_and_missing_files(tmp_path):
    rows = [
        "run fast,-aaaaaaaaaa,1,11",
        "run fast,-aaaaaaaaaa,30,40",
        "sit,BBBBBBBBBBB,5,15",
        "sit,bbbbbbbbbbb,5,15",
    ]
    files = ["run_fast/-aaaaaaaaaa_000001_000011.mp4", "x/-aaaaaaaaaa_000030_000040.MKV", "BBBBBBBBBBB.mp4"]
    write_files(tmp_path, *files, train_csv=KINETICS_HEADER + "\n".join(rows))
    assert [
        (video.id, video.path, video.group, video.start, video.end, video.maybe_cut)
        for video in load_dataset("minikinetics", tmp_path).videos
    ] == [
        ("-aaaaaaaaaa_000001_000011", str(tmp_path / files[0]), "-aaaaaaaaaa", None, None, False),
        ("-aaaaaaaaaa_000030_000040", str(tmp_path / files[1]), "-aaaaaaaaaa", None, None, False),
        ("BBBBBBBBBBB_000005_000015", str(tmp_path / files[2]), "BBBBBBBBBBB", 5, 15, True),
        ("bbbbbbbbbbb_000005_000015", None, "bbbbbbbbbbb", None, None, False),
    ]


@pytest.mark.parametrize("header", ["", KINETICS_HEADER])
def test_numeric_labels_follow_class_index(tmp_path, header):
    rows = "10,aaaaaaaaaaa,1,11,train,0\n2,bbbbbbbbbbb,1,11,train,0\n"
    write_files(tmp_path, train_csv=header + rows)
    assert load_dataset("minikinetics", tmp_path, require_files=False).classes == ["2", "10"]
    write_files(tmp_path, classInd_txt="2 zebra\r\n10 ant\r\n")
    assert load_dataset("minikinetics", tmp_path, require_files=False).classes == ["zebra", "ant"]
    write_files(tmp_path, classInd_txt="2 zebra\n")
    with pytest.raises(VigatError, match=rf"line {2 if header else 1}: class 10 is not in"):
        load_dataset("minikinetics", tmp_path, require_files=False)


def test_list_without_spans_finds_trimmed_clips(tmp_path):
    write_files(tmp_path, "aaaaaaaaaaa_000001_000011.mp4", mini_kinetics_val_txt="aaaaaaaaaaa 300 7\n")
    (video,) = load_dataset("minikinetics", tmp_path).videos
    assert (video.id, Path(video.path).stem, video.labels) == (
        "aaaaaaaaaaa",
        "aaaaaaaaaaa_000001_000011",
        ("7",),
    )


def test_activitynet_json_gives_splits_labels_and_files(tmp_path):
    def make_entry(subset, *labels):
        return {"subset": subset, "annotations": [{"label": label, "segment": [0, 1]} for label in labels]}

    database = {
        "a": make_entry("training", "Sumo", "BMX", "Sumo"),
        "b": make_entry("validation", "BMX"),
        "c": make_entry("testing"),
    }
    write_files(tmp_path, "videos/v_a.mkv", "videos/v_b.webm")
    (tmp_path / "activity_net.v1-3.min.json").write_text(json.dumps({"database": database}))
    dataset = load_dataset("activitynet", tmp_path)
    assert [video[:4] for video in dataset.videos] == [
        ("a", str(tmp_path / "videos/v_a.mkv"), "train", ("Sumo", "BMX")),
        ("b", str(tmp_path / "videos/v_b.webm"), "val", ("BMX",)),
        ("c", None, "test", ()),
    ]
    assert dataset.classes == ["BMX", "Sumo"]


def test_json_with_one_subset_fills_only_that_split(tmp_path):
    database = {"a": {"subset": "training", "annotations": [{"label": "BMX"}]}}
    write_files(tmp_path, "v_a.mp4", activitynet_json=json.dumps({"database": database}))
    assert count_splits(load_dataset("activitynet", tmp_path)) == {"train": 1}


def test_ucf101_finds_reencoded_and_moved_files(tmp_path):
    clip = "HandstandPushups/v_HandStandPushups_g0{}_c01"
    lists = {"trainlist01_txt": f"{clip.format(8)}.avi 1\r\n", "testlist01_txt": f"{clip.format(1)}.avi\r\n"}
    files = ["v_HandStandPushups_g01_c01.avi", f"UCF-101/{clip.format(8)}.mp4"]
    write_files(tmp_path, *files, classInd_txt="1 HandstandPushups\r\n", **lists)
    assert [video[1:5] for video in load_dataset("ucf101", tmp_path).videos] == [
        (str(tmp_path / files[0]), "val", ("HandstandPushups",), "HandStandPushups_g01"),
        (str(tmp_path / files[1]), "train", ("HandstandPushups",), "HandStandPushups_g08"),
    ]


def test_hmdb51_lists_give_splits_and_groups(tmp_path):
    name = "(a)_;-)!_brush_hair_u_nm_np1_ba_goo_{}.avi"
    rows = "".join(f"{name.format(code)} {code} \n" for code in range(3))
    write_files(tmp_path, f"brush_hair/{name.format(1)}", brush_hair_test_split1_txt=rows)
    dataset = load_dataset("hmdb51", tmp_path)
    assert [(video.split, video.group, bool(video.path)) for video in dataset.videos] == [
        ("train", "(a)_;-)!", True),
        ("val", "(a)_;-)!", False),
    ]
    assert dataset.warnings == ["Source videos with clips in both train and val (1): (a)_;-)!"]


def test_two_candidate_lists_are_error(tmp_path):
    text = KINETICS_HEADER + "sit,aaaaaaaaaaa,1,11"
    write_files(tmp_path, "aaaaaaaaaaa.mp4", old_train_csv=text, train_csv=text)
    with pytest.raises(VigatError, match="Choose one with --train-list"):
        load_dataset("kinetics400", tmp_path)
    assert count_splits(load_dataset("kinetics400", tmp_path, tmp_path / "train.csv")) == {"train": 1}


@pytest.mark.parametrize("name", DATASET_NAMES)
@pytest.mark.parametrize("subdirectory", ["", "missing"])
def test_missing_data_error_shows_layout_url_and_demo(tmp_path, name, subdirectory):
    with pytest.raises(DatasetNotFoundError, match=r"(?s)Expected under.*http.*`demo` command"):
        load_dataset(name, tmp_path / subdirectory)


def test_list_without_any_file_raises_not_found(tmp_path):
    with pytest.raises(DatasetNotFoundError, match="None of the 1 listed"):
        load_dataset("activitynet", write_files(tmp_path, actnet_val_split_txt="a,30,1\n"))


@pytest.mark.parametrize("line_ending", ["", "\n"])
def test_headerless_kinetics_table_keeps_every_row(tmp_path, line_ending):
    write_files(tmp_path, train_csv="run,aaaaaaaaaaa,1.0,11.0,train\nsit,bbbbbbbbbbb,1,11,train" + line_ending)
    assert load_dataset("kinetics400", tmp_path, require_files=False).classes == ["run", "sit"]
    write_files(tmp_path, train_csv="run,aaaaaaaaaa,1,11,train\nsit,bbbbbbbbbbb,1,11,train" + line_ending)
    with pytest.raises(VigatError, match="line 1: this row is neither"):
        load_dataset("kinetics400", tmp_path, require_files=False)
