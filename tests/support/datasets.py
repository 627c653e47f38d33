"""Write small datasets of empty video files, read them, and summarise the result."""

from collections import Counter

from pipeline.datasets import read_dataset
from pipeline.datasets.spans import fit_spans_to_durations

SPAN_HEADER = "path,label,start,end"
FILE_SECONDS = 60


def write_files(root, *empty_files, **texts):
    """Create `empty_files` and `texts` under `root`, and return `root`. The keyword `train_csv` writes train.csv."""
    texts_by_name = {".".join(key.rsplit("_", 1)): text for key, text in texts.items()}
    for name, text in (dict.fromkeys(empty_files, "") | texts_by_name).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def write_empty_videos(root):
    """Create a.mp4 to f.mp4 under `root`, and return `root`."""
    return write_files(root, *(f"{name}.mp4" for name in "abcdef"))


def load_dataset(dataset, *paths, val_fraction=0.0, **options):
    """Call `read_dataset`, by default without drawing a validation split."""
    return read_dataset(str(dataset), *paths, val_fraction=val_fraction, **options)


def get_durations(paths):
    return dict.fromkeys(paths, FILE_SECONDS)


def load_recordings(path, **options):
    """Read the list at `path` as recordings, and validate its spans against files of FILE_SECONDS each."""
    dataset = load_dataset(path, **{"gaps_are_background": True, "measure_durations": get_durations} | options)
    durations = get_durations(span.path for span in dataset.spans)
    return fit_spans_to_durations(dataset, durations, options.get("clip_segments"))


def _write_sheet(root, rows):
    return write_files(write_empty_videos(root), labels_csv=rows.replace(" / ", "\n")) / "labels.csv"


def read_sheet(root, rows):
    """Write `rows`, which are separated by ` / `, to labels.csv beside a.mp4 to f.mp4, and read them as clips."""
    return load_dataset(_write_sheet(root, rows))


def read_recordings_sheet(root, rows, **options):
    """Write `rows` as `read_sheet` does, and read them with `load_recordings`."""
    return load_recordings(_write_sheet(root, rows), **options)


def count_splits(dataset):
    return dict(Counter(video.split for video in dataset.videos))


def index_videos_by_id(dataset):
    return {video.id: video for video in dataset.videos}


def get_splits_and_labels(dataset):
    """Return (split, *labels) by video id."""
    return {video.id: (video.split, *video.labels) for video in dataset.videos}


def get_events(dataset):
    """Return the (label, start, end) of each event, by recording id."""
    return {recording.id: [event[:3] for event in recording.events] for recording in dataset.recordings}


def has_message(dataset, *fragments):
    """Return whether one note or warning contains all `fragments`."""
    return any(all(fragment in message for fragment in fragments) for message in dataset.notes + dataset.warnings)
