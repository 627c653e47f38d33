"""Class names that mean that nothing happens, such as `normal` among the classes of surveillance videos."""

import re
from collections.abc import Sequence

NEGATIVE_NAME = re.compile(
    r"(normal|nothing|none|background|negatives?|others?|empty|idle|uneventful)"
    r"( (videos?|events?|activity|activities|behaviou?r|scenes?|happens|happening))*"
)
NEGATION = re.compile(r"(without|non|not|no)( an?)? ?(?P<subject>.+)")
GENERIC_SUBJECT = re.compile(r"(event|action|activity|anomaly|incident|behaviou?r)s?")


def _split_words(name: str) -> str:
    """Return `name` in lower case, with one space between its words, also those of `NormalVideos`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def is_negative_class_name(name: str, classes: Sequence[str] = ()) -> bool:
    """Return whether `name` means no event. `no fall` does only beside `fall` in `classes`: `no entry` is an event."""
    words = _split_words(name)
    if NEGATIVE_NAME.fullmatch(words):
        return True
    negation = NEGATION.fullmatch(words)
    if not negation:
        return False
    subject = negation["subject"]
    return bool(GENERIC_SUBJECT.fullmatch(subject)) or subject in map(_split_words, classes)
