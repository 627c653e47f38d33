"""The types and constraints of a recipe's settings. Their defaults, with comments, are in pipeline.yaml."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from vigat.imported import REVISION_PREFIX, qualify_stream_name
from vigat.plugins import is_import_path

PRETRAINED_SECTIONS = ("backbone", "second", "layout", "detector")  # a recipe's sections with pretrained weights
MIN_REGION_SIDE = 0.02  # as a fraction of the frame's side
PAGE_SIZE = 64  # points of a recording's grid in a page, which is decoded, cached and scheduled like a clip
# A field with one of these names is left out of a fingerprint while it has this value, which gives the behaviour from
# before the field existed. These are not defaults. Never change an entry: records of other settings would be read.
FINGERPRINT_BASELINE: dict[str, Any] = {
    "tone_map": False,
    "trim": False,
    "nearby_side": None,
    "player_clock": False,
    "convert_primaries": False,
    "region": None,
    "sha256": None,
    "code": None,
    "registers": False,
    "balance": False,
    "scene_distance": 0,
    "second": None,
    "layout": None,
    "events": None,
    "policy": None,
    "own_streams": {},
    "imported_streams": (),
    "frames_for_names": None,
    "detector_sample": 0,
    "refine_flow": True,
}


def make_alias_config(stored_keys: Mapping[str, str]) -> ConfigDict:
    """Return a pydantic config that reads and writes each field that `stored_keys` names under its stored key."""
    return ConfigDict(
        alias_generator=lambda name: stored_keys.get(name, name), validate_by_name=True, serialize_by_alias=True
    )


class Section(BaseModel):
    """An immutable group of settings. A setting's only default is in pipeline.yaml."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def dump_fingerprint_fields(self, *excluded: str) -> dict[str, Any]:
        """Return the fields that a fingerprint hashes: all but `excluded` and those at their FINGERPRINT_BASELINE."""
        fields = {}
        for name, value in self.model_dump(exclude=set(excluded)).items():
            if name in FINGERPRINT_BASELINE and value == FINGERPRINT_BASELINE[name]:
                continue
            section = getattr(self, name)
            fields[name] = Section.dump_fingerprint_fields(section) if isinstance(section, Section) else value
        return fields

    @field_validator("*", mode="before")
    @classmethod
    def _reject_unexpected_boolean(cls, value: object, info: ValidationInfo) -> object:
        """Reject `true` for a setting that is not boolean: pydantic would take it for the number 1."""
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation not in (bool, bool | None):
            raise ValueError("this setting is not a boolean")
        return value


class Step(NamedTuple):
    """One step of a schedule: how many positions each stream has in total once the step is done.

    A position is one of a clip's sampled frames. The paper's two streams have fields of their own.
    """

    seen: NonNegativeInt  # positions of the stream `global`; 0 only on the grid of a recording
    examined: NonNegativeInt  # positions of the stream `objects`
    other_counts: tuple[tuple[str, NonNegativeInt], ...] = ()

    @classmethod
    def from_counts(cls, counts: Mapping[str, int]) -> Self:
        others = [(name, count) for name, count in counts.items() if count and name not in ("global", "objects")]
        return cls(counts.get("global", 0), counts.get("objects", 0), tuple(sorted(others)))

    @property
    def position_counts(self) -> dict[str, int]:
        """The counts that are not 0, by stream. `objects` is last, since its positions are chosen from the others."""
        counts = {"global": self.seen, **dict(self.other_counts), "objects": self.examined}
        return {name: count for name, count in counts.items() if count}

    def serialize(self) -> list[int] | dict[str, int]:
        """Return the step as settings files write it: `[seen, examined]`, or if it has other streams, a dictionary."""
        return self.position_counts if self.other_counts else [self.seen, self.examined]


def serialize_schedule(schedule: Sequence[Step]) -> list[list[int] | dict[str, int]]:
    return [step.serialize() for step in schedule]


def _parse_step(step: Any, validate: ValidatorFunctionWrapHandler) -> Step:
    """Return the Step of `[seen, examined]`, or of a count for each stream by name."""
    try:
        return validate(Step.from_counts(step) if isinstance(step, dict) else step)
    except ValidationError, TypeError:
        raise ValueError(
            "write a step as {global: 4, motion: 8} or as [seen, examined], in whole numbers that are not negative"
        ) from None


def _require_global(step: Step) -> Step:
    if not step.seen:
        raise ValueError("every step needs `global`, the number of frames seen, as in {global: 2, motion: 8}")
    return step


def _require_any_stream(step: Step) -> Step:
    if not step.position_counts:
        raise ValueError("every step needs at least 1 point of a stream, as in {motion: 16}")
    return step


type StepField = Annotated[Step, WrapValidator(_parse_step), PlainSerializer(Step.serialize)]
type ClipStepField = Annotated[StepField, AfterValidator(_require_global)]
type GridStepField = Annotated[StepField, AfterValidator(_require_any_stream)]


class PluginSettings(Section):
    """A user's class or function. A settings file gives only its import path."""

    name: str
    code: str | None = None  # the digest of its module's source; filled in when the settings are read


def _parse_import_path(value: Any) -> Any:
    if not isinstance(value, str | dict | PluginSettings):
        raise ValueError("give an import path, such as my_module:name")
    return {"name": value} if isinstance(value, str) else value


type PluginField = Annotated[PluginSettings, BeforeValidator(_parse_import_path)]


class ImportedStreamSettings(Section):
    name: str  # the NAME of `import --features NAME=DIRECTORY`
    width: PositiveInt

    @property
    def qualified_name(self) -> str:
        return qualify_stream_name(self.name)


def _normalize_region(region: tuple[float, ...]) -> tuple[float, ...] | None:
    """Return `region`, or None if it is the whole frame, so that both have one fingerprint."""
    if len(region) != 4 or not all(0 <= value <= 1 for value in region):
        raise ValueError("give LEFT,TOP,RIGHT,BOTTOM as four fractions of the frame from 0 to 1, and not as pixels")
    left, top, right, bottom = region
    if round(min(right - left, bottom - top), 9) < MIN_REGION_SIDE:
        raise ValueError(f"RIGHT must exceed LEFT, and BOTTOM must exceed TOP, by at least {MIN_REGION_SIDE}")
    return None if region == (0, 0, 1, 1) else region


class FrameSettings(Section):
    count: Annotated[int, Field(ge=1, le=1024)]
    max_side: Annotated[int, Field(ge=32, le=2160)]
    nearby: bool
    tone_map: bool
    trim: bool
    nearby_side: PositiveInt | None
    player_clock: bool
    convert_primaries: bool
    region: Annotated[tuple[float, ...], AfterValidator(_normalize_region)] | None

    @property
    def may_crop(self) -> bool:
        """Whether the models may see only a part of each frame. The `frames` stream then stores its `areas`."""
        return self.trim or self.region is not None

    def dump_fingerprint_fields(self, *excluded: str) -> dict[str, Any]:
        """Omit `player_clock` and `convert_primaries`: the few videos that they change get other record keys."""
        return super().dump_fingerprint_fields("player_clock", "convert_primaries", *excluded)


class WeightsSettings(Section):
    name: str
    weights: str | None
    revision: str | None
    sha256: str | None = None  # of the weights file at a hub revision; filled in when a model is saved

    def dump_fingerprint_fields(self, *excluded: str) -> dict[str, Any]:
        """Omit `sha256`, which follows from the revision."""
        return super().dump_fingerprint_fields("sha256", *excluded)


class BackboneSettings(WeightsSettings):
    text_tower: str | None
    code: str | None = None  # if `name` is an import path: as in PluginSettings


class LayoutSettings(WeightsSettings):
    @field_validator("name")
    @classmethod
    def _reject_import_path(cls, name: str) -> str:
        if is_import_path(name):
            raise ValueError("give the name of a convolutional network in timm. A custom class belongs in own_streams")
        return name


class DetectorSettings(WeightsSettings):
    size: tuple[Annotated[int, Field(ge=32, le=2048)], Annotated[int, Field(ge=32, le=2048)]]
    max_objects: Annotated[int, Field(ge=1, le=100)]
    max_overlap: Annotated[float, Field(gt=0, le=1)]
    code: str | None = None


class ObjectSettings(Section):
    features: Literal["regions", "crops"]
    weigh_by_confidence: bool
    registers: bool


class TrainingSettings(Section):
    epochs: PositiveInt
    batch: PositiveInt
    learning_rate: PositiveFloat
    milestones: tuple[PositiveInt, ...]


class HeadSettings(TrainingSettings):
    blend: bool
    folds: Annotated[int, Field(ge=2, le=20)]
    balance: bool
    scene_distance: Annotated[float, Field(ge=0, le=2)]


class GateSettings(TrainingSettings):
    targets: Literal["beta", "heldout"]
    beta: PositiveFloat | None
    max_drop: Annotated[float, Field(ge=0, le=100)]
    budget: PositiveFloat | None

    @property
    def needs_held_out(self) -> bool:
        return self.targets == "heldout" or self.beta is None


class EventSettings(Section):
    step: Annotated[float, Field(ge=0.01, le=60)]
    schedule: Annotated[tuple[GridStepField, ...], Field(min_length=1)]
    max_drop: Annotated[float, Field(ge=0, le=100)]
    target_recall: Annotated[float, Field(gt=0, le=100)] | None
    max_false_alarms_per_hour: NonNegativeFloat | None

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if any(step.examined or max(step.position_counts.values()) > PAGE_SIZE for step in self.schedule):
            raise ValueError(f"a step takes at most {PAGE_SIZE} of every {PAGE_SIZE} points, and no objects")
        if any(step.position_counts.keys() != self.schedule[0].position_counts.keys() for step in self.schedule):
            raise ValueError("every step must name the same streams")
        _check_increasing(self.schedule)
        return self

    @property
    def streams(self) -> list[str]:
        """The names of the streams that are read on the grid."""
        return list(self.schedule[-1].position_counts)


def _check_increasing(schedule: Sequence[Step]) -> None:
    """Raise ValueError unless each step adds positions to the previous one and removes none."""
    for earlier, later in pairwise(schedule):
        if later == earlier or any(
            later.position_counts.get(name, 0) < count for name, count in earlier.position_counts.items()
        ):
            raise ValueError(f"schedule step {later.serialize()} must add frames to {earlier.serialize()}")


class Recipe(Section):
    """All the settings that determine what a model computes."""

    frames: FrameSettings
    backbone: BackboneSettings
    second: BackboneSettings | None
    layout: LayoutSettings | None
    detector: DetectorSettings
    objects: ObjectSettings
    refine_flow: bool
    schedule: Annotated[tuple[ClipStepField, ...], Field(min_length=1)]
    detector_sample: NonNegativeInt
    saliency: Literal["head", "cosine"]
    head: HeadSettings
    gates: GateSettings
    events: EventSettings | None
    policy: PluginField | None
    own_streams: dict[str, PluginField]
    imported_streams: tuple[ImportedStreamSettings, ...]
    frames_for_names: PositiveInt | None
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _check_region(self) -> Self:
        if self.frames.region and self.imported_streams:
            raise ValueError("imported features have no frames to take a region from: omit --region")
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        for step in self.schedule:
            if step.examined > step.seen or max(step.position_counts.values()) > self.frames.count:
                raise ValueError(
                    f"schedule step {step.serialize()} needs examined <= seen <= frames.count ({self.frames.count})"
                )
        _check_increasing(self.schedule)
        if "second" in self.streams and not self.second:
            raise ValueError(
                "the schedule uses `second`, so a second backbone must be given, as the accurate recipe does"
            )
        if "layout" in self.streams and not self.layout:
            raise ValueError("a schedule uses `layout`, so the section `layout` must be given, as the fast recipe does")
        if self.schedule[-1].other_counts and not self.head.blend:
            raise ValueError("the graph head alone reads only `global` and `objects`: set head.blend=true")
        if self.head.blend and self.gates.targets == "beta" and self.gates.beta is None:
            raise ValueError(
                "gates.beta=null (a search for beta) needs head.blend=false: give gates.beta, or use the paper recipe"
            )
        if self.head.blend and self.saliency == "head":
            raise ValueError("head.blend trains on the frames that the schedule picks: set saliency=cosine")
        return self

    @property
    def has_imported_encoders(self) -> bool:
        """Whether the features came from weights that are not available, so that no more can be computed."""
        return (self.backbone.revision or "").startswith(REVISION_PREFIX)

    @property
    def plugin_digests(self) -> dict[str, str | None]:
        """The source digest of each plug-in that the recipe uses, by import path."""
        sections = (self.backbone, self.second, self.detector)
        models = [section for section in sections if section and is_import_path(section.name)]
        return {plugin.name: plugin.code for plugin in (*models, self.policy, *self.own_streams.values()) if plugin}

    @property
    def streams(self) -> list[str]:
        """The names of the streams in the clip schedule or the events schedule, and of all imported ones."""
        imported_names = [stream.qualified_name for stream in self.imported_streams]
        event_names = self.events.streams if self.events else []
        return list(dict.fromkeys([*self.schedule[-1].position_counts, *event_names, *imported_names]))

    @property
    def uses_objects(self) -> bool:
        return self.schedule[-1].examined > 0

    @property
    def requires_objects(self) -> bool:
        """Whether objects are examined from the first step on. Otherwise they are used only where they help."""
        return self.schedule[0].examined > 0

    @property
    def crops_per_frame(self) -> int:
        """The maximum number of backbone passes for the objects of one examined frame."""
        return self.detector.max_objects if self.objects.features == "crops" else 0

    @property
    def training_schedule(self) -> tuple[Step, ...]:
        """The steps that the head is trained on. A head that selects its own frames is trained on all of them."""
        return self.schedule if self.saliency == "cosine" else (self.full_step,)

    @property
    def full_step(self) -> Step:
        """The step with every position of every stream in the schedule."""
        return Step.from_counts(dict.fromkeys(self.schedule[-1].position_counts, self.frames.count))
