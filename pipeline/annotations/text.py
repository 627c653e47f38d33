"""Decode a user's text file. All such files are read through `read_text`."""

import gzip
import zlib
from contextlib import suppress
from pathlib import Path

import chardet

from pipeline.annotations.errors import UnreadableFileError

MAX_BYTES = 100_000_000
UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# One code page for each script, because a list has too few words to distinguish two Latin code pages.
ENCODINGS = (*UNICODE_ENCODINGS, "cp1252", "cp1251", "cp932", "gb18030", "cp949")


def read_text(path: Path) -> str:
    """Return the file's text without a byte-order mark. The encoding is detected among ENCODINGS.

    A .gz file is decompressed.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UnreadableFileError(f"{path} is truncated or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise UnreadableFileError(f"Cannot read {path}: {error.strerror}. Check its name and permissions.") from error
    if len(data) > MAX_BYTES:
        raise UnreadableFileError(
            f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Drop unused columns, or split it."
        )
    detection = chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=ENCODINGS, no_match_encoding=None)
    if encoding := detection["encoding"]:
        with suppress(UnicodeDecodeError):  # the file is truncated within a character
            return data.decode(encoding)
    raise UnreadableFileError(f"{path} is not readable text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).")
