"""The names and placeholders of what `import` reads from files, and the message for what then cannot be computed."""

REVISION_PREFIX = "imported-"  # starts the placeholder revision of encoders whose weights are not available
STREAM_PREFIX = "imported-"  # no other stream's name has a hyphen, so `flow` and `global` are free for imported streams
NEEDS_IMPORT_MESSAGE = (
    "The model reads imported features, which cannot be computed from a video. Extract them with the program that "
    "made its training features, run `import --dataset LIST --features NAME=DIRECTORY --feature-step SECONDS "
    "--workdir NEW`, and then `infer --dataset LIST --model MODEL --workdir NEW`."
)


def qualify_stream_name(name: str) -> str:
    """Return the name that an imported stream has in schedules, models and the cache. torch allows no dot in it."""
    return STREAM_PREFIX + name.replace(".", "%2E")


def unqualify_stream_name(name: str) -> str:
    """Return the name that the user knows a stream by. That of a computed stream is unchanged."""
    return name.removeprefix(STREAM_PREFIX).replace("%2E", ".")
