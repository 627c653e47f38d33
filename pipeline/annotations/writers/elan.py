"""Write an ELAN document for one video, with pympi."""

import mimetypes
import os
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.annotations.writers.videos import AnnotatedVideo, separate_overlaps

DEFAULT_TIER = "events"
VOCABULARY = "classes"  # the name of the controlled vocabulary, and of the tier type that uses it
LANGUAGE = "und"  # ISO 639's code for an undetermined language
INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def encode_elan_document(video: AnnotatedVideo, labels: Sequence[str], directory: Path) -> bytes:
    """Return the document, to be saved in `directory`. `labels` are the values that ELAN offers for an annotation."""
    from pympi.Elan import Eaf, to_string

    document = Eaf(author="")
    document.remove_tier("default")
    path = video.path or os.path.abspath(directory / video.name)
    relative_path = Path(os.path.relpath(path, directory)).as_posix()
    document.add_linked_file(
        f"file:///{Path(path).as_posix().lstrip('/')}",  # ELAN does not percent-encode its URLs
        relative_path if relative_path.startswith("../") else f"./{relative_path}",
        mimetypes.guess_file_type(path)[0] or "video/*",
    )
    document.header["TIME_UNITS"] = "milliseconds"
    document.add_language(LANGUAGE)
    document.add_controlled_vocabulary(VOCABULARY)
    for index, label in enumerate(labels):
        document.add_cv_entry(VOCABULARY, f"cveid{index}", [(label, LANGUAGE, None)])
    tier_type = {"LINGUISTIC_TYPE_ID": VOCABULARY, "TIME_ALIGNABLE": "true", "CONTROLLED_VOCABULARY_REF": VOCABULARY}
    document.add_linguistic_type(VOCABULARY, param_dict=tier_type)
    events = (event._replace(track=event.track or DEFAULT_TIER) for event in video.events)
    for event in separate_overlaps(events, lambda event: event.track):  # the annotations of a tier cannot overlap
        if event.track not in document.tiers:
            document.add_tier(event.track, VOCABULARY)
        document.add_annotation(event.track, round(1000 * event.start), round(1000 * event.end), event.label)
    if not document.tiers:
        document.add_tier(DEFAULT_TIER, VOCABULARY)
    document.properties = [("lastUsedAnnotationId", document.maxaid), *video.variables.items()]
    text = INVALID_XML_CHARACTER.sub("\ufffd", to_string(document))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode()
