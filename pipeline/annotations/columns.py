"""Infer the role of each column of a sheet: path, label, start and so on.

An unrecognised column is an error if ignoring it could change the labels or the spans.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pipeline.annotations.names import parse_split_name

MILLISECONDS = "(ms|msecs?|milliseconds)"
_UNIT = f"(in)?(s|secs?|seconds|h*m+ss|minsec|{MILLISECONDS})?"
CLOCK_HEADER = re.compile(r"(?<![a-z])(h+[\W_]?)?(m+[:.']s+|mm[\W_]?ss|min[\W_]?sec)(?![a-z])", re.IGNORECASE)
TIME_ROLES = ("start", "end", "duration")
# Columns that identify who was filmed, in order of preference. One gives the groups if there is no `group` column.
SUBJECT_NAMES = (
    *("subject", "participant", "person", "actor", "performer", "patient", "volunteer", "individual", "signer"),
    *("speaker", "athlete", "player", "animal", "user"),
)
SUBJECT_HEADER = re.compile(f"({'|'.join(SUBJECT_NAMES)})s?(id|name|code|no|nr|num|number)?")
ROLE_PATTERNS = {  # matched against the result of `normalize_header`
    "path": "path|filepath|videopath|file|filename|videofile|video|videoname|clip",
    "id": "id|videoid|clipid",
    "youtube": "youtubeid|ytid",
    "label": r"(labels?|class(es)?|classname|category)\d*",
    "split": "split|subset|set",
    "group": "group|groupid",
    "start": f"(start|timestart|starttime){_UNIT}",
    "end": f"(end|timeend|endtime|stop|stoptime){_UNIT}",
    "duration": f"(duration|length){_UNIT}",
}
VIDEO_NAME_ROLES = ("path", "youtube", "id")  # in order of preference
# Headers of columns that contain neither labels nor times.
METADATA_HEADER = re.compile(
    r"unnamed\d*|index|idx|no|nr|row|(camera|cam|subject|person|actor|participant|user|source)(id)?"
    r"|annotator|labell?e(r|dby)|date|year|created|recorded|fps|width|height|resolution|size|bytes|iscc"
    r"|(num|total)frames|framecount|score|confidence|probability|fold|notes?|comments?|remarks?|description|url"
)
TIME_LIKE_VALUE = re.compile(r"[\W_]*\d([\W\d_]|[hmsf]|min|sec|to|am|pm)*", re.IGNORECASE)
# Columns that `convert` and the detected events have. They describe an event, and never change its class or span.
DETAIL_HEADERS = ("track", "modifiers", "eventtype", "probability")
BOOLEAN_VALUES = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no", "y", "n", "x"}
IGNORE_COLUMN_HINT = "or put # before its name to ignore it."


def normalize_header(header: str) -> str:
    """Return the letters and digits of `header` in lower case, with % spelled as `percent`."""
    return re.sub(r"[\W_]", "", header.lower().replace("%", "percent"))


def get_header_role(header: str) -> str:
    """Return the key of ROLE_PATTERNS that `header` matches, or "" if there is none."""
    normalized = normalize_header(header)
    return next((role for role, pattern in ROLE_PATTERNS.items() if re.fullmatch(pattern, normalized)), "")


@dataclass(eq=False)
class Column:
    """One column of a sheet. Its properties are cached, so `cells` must be complete before they are read."""

    header: str
    number: int  # from 1
    cells: dict[int, str] = field(default_factory=dict)  # non-empty cells, by row index

    def __str__(self) -> str:
        return f"`{self.header}`" if self.header else f"number {self.number}"

    @cached_property
    def role(self) -> str:
        return get_header_role(self.header)

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells.values())

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most distinct values are numbers, times or time ranges."""
        return 2 * sum(bool(TIME_LIKE_VALUE.fullmatch(value)) for value in self.values) > len(self.values)

    @cached_property
    def has_clock_header(self) -> bool:
        """Whether the header specifies a time format such as mm:ss."""
        return bool(CLOCK_HEADER.search(self.header))

    @cached_property
    def has_misread_minutes(self) -> bool:
        """Whether the header specifies mm:ss and every time is h:mm:00, as when a spreadsheet parses m:ss as h:mm."""
        match = CLOCK_HEADER.search(self.header)
        is_minutes_header = bool(match and not match[1])
        return is_minutes_header and all(re.fullmatch(r"\d+:\d+:00(\.0+)?", cell) for cell in self.values)

    @cached_property
    def subject_rank(self) -> int | None:
        """The header's index in SUBJECT_NAMES, or None if this is not a subject column."""
        match = SUBJECT_HEADER.fullmatch(normalize_header(self.header))
        return SUBJECT_NAMES.index(match[1]) if match else None

    @cached_property
    def units_per_second(self) -> int:
        return 1000 if re.search(f"(?<!m){MILLISECONDS}$", normalize_header(self.header)) else 1

    @property
    def is_ignorable(self) -> bool:
        """Whether the column is empty, numbers the rows, or has a metadata header."""
        is_row_number = self.number == 1 and not self.header
        return not self.values or is_row_number or bool(METADATA_HEADER.fullmatch(normalize_header(self.header)))

    def is_redundant_with(self, label_column: Column) -> bool:
        """Return whether the non-empty cells equal those of `label_column`, or number its classes one to one."""
        pairs = {(label_column.cells.get(row_index, ""), cell) for row_index, cell in self.cells.items()}
        is_class_index = self.is_numeric and len(pairs) == len(self.values) == len({label for label, _ in pairs})
        return is_class_index or all(label == cell for label, cell in pairs)


@dataclass
class TableSchema:
    """The columns of a sheet, grouped by their use."""

    by_role: dict[str, Column]  # all roles except `label`
    label_columns: list[Column]
    unused_columns: list[Column]
    subject_column: Column | None = None  # set only if the sheet has no `group` values
    details: dict[str, Column] = field(default_factory=dict)  # by DETAIL_HEADERS

    @property
    def name_column(self) -> Column:
        """The column that names each row's video."""
        return next(self.by_role[role] for role in VIDEO_NAME_ROLES if role in self.by_role)


def infer_schema(columns: Sequence[Column]) -> TableSchema:
    """Assign `columns` to roles. Raises ValueError, with the header and the remedy, if a column is ambiguous.

    A header that starts with # disables its column, unless that column names the videos.
    """
    columns = [column for column in columns if not column.header.startswith("#") or column.role in VIDEO_NAME_ROLES]
    by_role: dict[str, Column] = {}
    for column in columns:
        if column.role not in ("", "label") and by_role.setdefault(column.role, column) is not column:
            raise ValueError(f"two columns could be the `{column.role}`. Rename or remove one.")
    unknown_columns = [column for column in columns if not column.role and not column.is_ignorable]
    label_columns = _select_label_columns([column for column in columns if column.role == "label"], unknown_columns)
    schema = TableSchema(by_role, label_columns, [])
    non_time_columns = {
        column
        for column in unknown_columns
        if label_columns and (_has_label_like_header(column) or column.subject_rank is not None)
    }
    _check_numeric_columns(schema, [column for column in unknown_columns if column not in non_time_columns])
    _check_unit_column(unknown_columns)
    if not label_columns:
        schema.label_columns = _infer_label_columns(unknown_columns)
    used_columns = {*by_role.values(), *schema.label_columns}
    remaining_columns = [column for column in columns if column not in used_columns]
    if not ("group" in by_role and by_role["group"].values):
        schema.subject_column = _select_subject_column(remaining_columns)
    headers = {column: normalize_header(column.header) for column in remaining_columns}
    schema.details = {header: column for column, header in headers.items() if header in DETAIL_HEADERS}
    schema.unused_columns = [
        column
        for column in remaining_columns
        if column.header and column is not schema.subject_column and headers[column] != "eventtype"
    ]
    return schema


def _select_subject_column(columns: list[Column]) -> Column | None:
    """Return the preferred subject column among those that have more than one distinct value."""
    candidates = [column for column in columns if column.subject_rank is not None and len(column.values) > 1]
    return min(candidates, key=lambda column: column.subject_rank or 0, default=None)


def _check_unit_column(unknown_columns: list[Column]) -> None:
    """Raise ValueError for a column that states a unit of time other than seconds."""
    for column in unknown_columns:
        if re.fullmatch(r"(time)?units?", normalize_header(column.header)):
            for unit in sorted(column.values):
                if re.fullmatch(f"{MILLISECONDS}|frames?|min(ute)?s?|hours?", normalize_header(unit)):
                    raise ValueError(f"the column {column} gives the unit {unit!r}. Write the times in seconds.")


def _has_label_like_header(column: Column) -> bool:
    return bool(re.search("label|class|categor", normalize_header(column.header)))


def _get_header_stem(column: Column) -> str:
    """Return the normalised header without its trailing number."""
    return normalize_header(column.header).rstrip("0123456789")


def _select_label_columns(candidates: list[Column], unknown_columns: list[Column]) -> list[Column]:
    """Return one of `candidates`, or a numbered series such as label1, label2. Names are preferred to numbers.

    Raises ValueError if the series is one-hot or mixes names with numbers, or if another column has different labels.
    """
    if not candidates:
        return []
    primary = min(candidates, key=lambda column: (not column.values, column.is_numeric))
    series = [column for column in candidates if _get_header_stem(column) == _get_header_stem(primary)]
    non_empty_columns = [column for column in series if column.values]
    if len(non_empty_columns) > 1 and any(
        {value.lower() for value in column.values} <= BOOLEAN_VALUES or column.is_numeric != primary.is_numeric
        for column in non_empty_columns
    ):
        raise ValueError(
            f"the columns {' and '.join(map(str, non_empty_columns))} do not all contain class names. "
            "Write each video's class names in one `label` column, separated by `;`."
        )
    for column in (*candidates, *filter(_has_label_like_header, unknown_columns)):
        if column not in series and not column.is_redundant_with(primary):
            raise ValueError(
                f"the columns {primary} and {column} could each contain the labels. Remove one, {IGNORE_COLUMN_HINT}"
            )
    return series


def _check_numeric_columns(schema: TableSchema, unknown_columns: list[Column]) -> None:
    """Raise ValueError for a numeric column that could contain the times of spans.

    Unless the sheet gives both boundaries of its spans, that is any unknown numeric column. Otherwise it is one that
    names a further span, such as start2.
    """
    by_role = schema.by_role
    has_spans = "start" in by_role and ("end" in by_role or "duration" in by_role)
    ambiguous_columns = [
        column
        for column in unknown_columns
        if column.is_numeric
        and (not has_spans or re.fullmatch(r"(start|end|stop)\D*\d+", normalize_header(column.header)))
    ]
    if "duration" in by_role and "start" not in by_role:
        durations = by_role["duration"].cells
        pairs = {(name, durations.get(row_index)) for row_index, name in schema.name_column.cells.items()}
        is_file_duration = len(pairs) == len(schema.name_column.values)  # one value for each file
        if "end" in by_role or not is_file_duration:
            ambiguous_columns.append(by_role["duration"])
    if ambiguous_columns:
        raise ValueError(
            f"the column {ambiguous_columns[0]} contains numbers, and its role is unknown. If they are times, give "
            f"them in seconds as `start` and `end`; if classes, name it `label`; {IGNORE_COLUMN_HINT}"
        )


def _infer_label_columns(unknown_columns: list[Column]) -> list[Column]:
    """Return the one column, if any, that can contain the labels of a sheet with no `label` header."""
    candidates = [column for column in unknown_columns if not all(map(parse_split_name, column.values))]
    if len(candidates) > 1:
        raise ValueError(
            f"no column is named `label`, and it could be {' or '.join(map(str, candidates))}. "
            f"Rename the one that contains the classes, {IGNORE_COLUMN_HINT}"
        )
    return candidates
