"""Parse and normalise the POSIX paths of videos. These functions use strings because they run on every file."""

import re
import unicodedata

from vigat.video.formats import VIDEO_SUFFIXES

# In each pattern, group 1 identifies the source video.
KINETICS_NAME = re.compile(r"([\w-]{11})_\d{6}_\d{6}(?:_frames)?")
UCF_NAME = re.compile(r"v_(.+_g\d\d)_c\d\d")
HMDB_NAME = re.compile(r"(.+)_[a-z]_[a-z]m_np\d+_[a-z]{2}_[a-z]{3}_\d+")


def normalize_video_path(path: str) -> str:
    """Return `path` in the form in which lists and file systems agree on it.

    That form has no video suffix, and has composed accents (NFC), which macOS decomposes.
    """
    dot_index = path.rfind(".")
    return unicodedata.normalize("NFC", path[:dot_index] if path[dot_index:].lower() in VIDEO_SUFFIXES else path)


def get_video_stem(path: str) -> str:
    """Return the last component of `path`, normalised by `normalize_video_path`."""
    return normalize_video_path(path[path.rfind("/") + 1 :])


def get_parent_name(path: str) -> str:
    """Return the name of the directory that contains `path`, or "" if `path` has one component."""
    return path.rpartition("/")[0].rpartition("/")[2]


def parse_source_video(path: str) -> str | None:
    """Return the name of the video that a clip was cut from, if `path` is named as in Kinetics, UCF101 or HMDB51."""
    stem = get_video_stem(path)
    if match := KINETICS_NAME.fullmatch(stem) or UCF_NAME.fullmatch(stem):
        return match[1]
    if "m_np" in stem and (match := HMDB_NAME.fullmatch(stem)):
        return match[1].removesuffix(f"_{get_parent_name(path)}")  # the name ends with the class
    return None
