"""Build a `Dataset` from what the user names: a public dataset, a directory, or an annotation file (a "list").

`reader.read_dataset` selects the source of the videos:

    a key of `layouts.PUBLIC_LAYOUTS`   its lists are found under the root by name, and read by `ListReader`
    a file                              `list_reader.ListReader` reads it
    a directory                         `directories` takes splits and classes from the subdirectories, unless lists
                                        are given or the directory has Kinetics tables

`ListReader` gets its rows from `pipeline.annotations`, and resolves their names to files with `file_finder`. Every
source gives a list of `Video`s, which then pass through the same steps: `assembly` merges duplicates and orders the
classes, `validation_split` draws a missing validation split, and `recordings` collects spans into recordings,
which `checked_segments` restricts to their annotated parts.
`spans.fit_spans_to_durations` is called later, when the files have been measured.

To add a file format, add a parser to `pipeline.annotations`: nothing changes here. To add a public dataset in a
supported format, add a `DatasetLayout` to `PUBLIC_LAYOUTS`, with the file name patterns of its lists, its expected
files and its download address.
"""

from pipeline.datasets.reader import DATASET_NAMES, read_dataset, read_unlabelled_dataset
from pipeline.datasets.types import Dataset, DatasetNotFoundError, Recording, SplitInterval, Video

__all__ = [
    "DATASET_NAMES",
    "Dataset",
    "DatasetNotFoundError",
    "Recording",
    "SplitInterval",
    "Video",
    "read_dataset",
    "read_unlabelled_dataset",
]
