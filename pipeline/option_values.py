"""Parsers of the values of command-line options. Each raises ValueError, whose message click prints."""


def parse_counts(text: str) -> list[int]:
    """Parse a comma-separated list of positive integers."""
    counts = [int(count) for count in text.split(",")]
    if min(counts) < 1:
        raise ValueError(f"every count in {text} must be 1 or more")
    return counts


def parse_names(text: str) -> list[str]:
    """Parse a list of names that are separated by commas or spaces."""
    names = text.replace(",", " ").split()
    if not names:
        raise ValueError("give at least one name")
    return names


def _parse_fraction(text: str) -> float:
    numerator, _, denominator = text.partition("/")
    return float(numerator) / (float(denominator or 1) or float("nan"))


def parse_frame_rate(text: str) -> float:
    """Parse frames per second, given as a number or as a fraction."""
    frame_rate = _parse_fraction(text)
    if not 1 / 60 <= frame_rate <= 100:
        raise ValueError(f"{text} is not between 1/60 and 100 frames per second")
    return frame_rate


def parse_feature_step(text: str) -> float:
    """Parse seconds, given as a number or as frames over a frame rate."""
    seconds = _parse_fraction(text)
    if not 0.01 <= seconds <= 60:
        raise ValueError(f"{text} is not between 0.01 and 60 seconds")
    return seconds


def parse_region(text: str) -> tuple[float, ...]:
    """Parse the edges of a part of the frame. Each is a number or a fraction, such as 0.5 or 1/3."""
    edges = tuple(map(_parse_fraction, text.split(",")))
    if len(edges) != 4:
        raise ValueError(f"{text} has {len(edges)} values. Give LEFT,TOP,RIGHT,BOTTOM, such as 0,0,0.5,0.5")
    return edges
