"""The cost of a schedule step in GMACs, measured by running the models."""

from dataclasses import dataclass, field
from typing import Self

from vigat.encoders.pretrained import Pretrained
from vigat.settings import Step
from vigat.streams import STREAMS


@dataclass(frozen=True)
class Costs:
    """GMACs for one unit of each kind of work. Model files store these fields by name."""

    seen_frame: float  # a backbone pass
    examined_frame: float  # a detector pass, and any region tokens
    object: float  # a backbone pass over one crop; 0 where objects are region tokens
    others: dict[str, float] = field(default_factory=dict)  # one position of each other stream

    @classmethod
    def measure(cls, pretrained: Pretrained) -> Self:
        recipe = pretrained.recipe
        streams = recipe.events.streams if recipe.events else recipe.streams
        gmacs = {name: STREAMS[name].count_gmacs(pretrained) for name in streams}
        seen_frame = gmacs.pop("global", 0)
        examined_frame = gmacs.pop("objects", 0)
        uses_crops = examined_frame and recipe.objects.features == "crops"
        return cls(seen_frame, examined_frame, seen_frame if uses_crops else 0, gmacs)

    def compute_gmacs(self, step: Step, object_count: int) -> float:
        """Return the cost of reaching `step`, where its examined frames contain `object_count` boxes in all."""
        others = sum(count * self.others[name] for name, count in step.other_counts)
        return step.seen * self.seen_frame + step.examined * self.examined_frame + object_count * self.object + others
