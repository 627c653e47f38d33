"""The file layouts of the public datasets, and the error that describes a layout when its data is missing."""

from pathlib import Path
from typing import NamedTuple

from pipeline.annotations.hmdb import HMDB_LIST_NAME
from pipeline.datasets.list_reader import ListReader
from pipeline.datasets.types import DatasetNotFoundError
from vigat.errors import VigatError

MINIKINETICS_CLASS_COUNT = 200


class DatasetLayout(NamedTuple):
    list_patterns: dict[str, list[str]]  # by split: regular expressions for its list's name, in order of preference
    expected_files: str  # for error messages
    download_hint: str  # for error messages


def _build_kinetics_pattern(split: str) -> str:
    return rf"(.*[^a-z])?{split}(ing|id|idate|idation)?([^a-z].*)?\.csv"


_ACTIVITYNET_PATTERNS = [r"activity_?net.*v1.3.*\.json", r"(activity_?net|anet).*\.json"]
_KINETICS_FILES = "  <split>/<youtube id>_<start>_<end>.mp4   or <youtube id>.mp4, in any subdirectory"
_KINETICS_URL = "https://github.com/cvdfoundation/kinetics-dataset"
PUBLIC_LAYOUTS = {
    "minikinetics": DatasetLayout(
        {
            split: [
                rf"{split}_k200\.csv",
                rf"{split}_ytid_list\.txt",
                rf"mini.*{split}.*",
                _build_kinetics_pattern(split),
            ]
            for split in ("train", "val")
        },
        f"  annotations/train.csv, val.csv   label,youtube_id,time_start,time_end (or *_k200.csv)\n{_KINETICS_FILES}",
        f"The videos come from {_KINETICS_URL}, the subset's ids from https://github.com/s9xie/Mini-Kinetics-200.",
    ),
    "kinetics400": DatasetLayout(
        {split: [rf"(?!.*(k200|mini)){_build_kinetics_pattern(split)}"] for split in ("train", "val", "test")},
        f"  annotations/train.csv, val.csv   label,youtube_id,time_start,time_end\n{_KINETICS_FILES}",
        f"The videos and lists come from {_KINETICS_URL}.",
    ),
    "activitynet": DatasetLayout(
        {split: [rf"actnet_{split}_split\.txt", *_ACTIVITYNET_PATTERNS] for split in ("train", "val", "test")},
        "  activity_net.v1-3.min.json   or actnet_train_split.txt, actnet_val_split.txt and classInd.txt\n"
        "  videos/v_<youtube id>.mp4    or .mkv or .webm, in any subdirectory",
        "The videos and the list come from http://activity-net.org.",
    ),
    "ucf101": DatasetLayout(
        {"train": [r"trainlist01\.txt"], "val": [r"testlist01\.txt"]},
        "  ucfTrainTestlist/trainlist01.txt, testlist01.txt, classInd.txt\n  UCF-101/<class>/v_<class>_g01_c01.avi",
        "The videos and lists come from https://www.crcv.ucf.edu/data/UCF101.php.",
    ),
    "hmdb51": DatasetLayout(
        {split: [rf".+_test_split{fold}\.txt" for fold in "123"] for split in ("train", "val")},
        "  splits/<class>_test_split1.txt\n  videos/<class>/<name>.avi",
        "The videos and lists come from https://serre-lab.clps.brown.edu.",
    ),
}
CUSTOM_LAYOUT = DatasetLayout(
    {},
    "  <class>/<video>   or <split>/<class>/<video>, or a CSV with the columns path,label",
    f"The videos are your own. These public datasets can be given by name: {', '.join(PUBLIC_LAYOUTS)}.",
)


def find_split_lists(reader: ListReader, patterns: list[str], split: str) -> list[Path]:
    """Return the lists that match the first of `patterns` that has a match.

    Several matches are an error, except for HMDB51, which has a list for each class.
    """
    paths = next(filter(None, map(reader.find_lists, patterns)), [])
    if len(paths) > 1 and not HMDB_LIST_NAME.fullmatch(paths[0].name):
        remedy = "Move one out of the root" if split == "test" else f"Choose one with --{split}-list"
        raise VigatError(f"Both {paths[0]} and {paths[1]} could be the {split} list. {remedy}.")
    return paths


def build_not_found_error(message: str, root: Path, layout: DatasetLayout = CUSTOM_LAYOUT) -> DatasetNotFoundError:
    """Return an error with `message`, the files that `layout` expects under `root`, and where to get them."""
    return DatasetNotFoundError(
        f"{message}\nExpected under {root}:\n{layout.expected_files}\n{layout.download_hint}\n"
        "Give other paths with --root, --train-list and --val-list, or try the pipeline without any data: "
        "the `demo` command."
    )
