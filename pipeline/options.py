"""The options that commands share."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from vigat.models.gate_target import GateTarget
from vigat.temporal.thresholds import OperatingPoint

DEFAULT_WORKDIR = Path("work")


@dataclass(frozen=True)
class Options:
    """Command-line options. A field that is None falls back to the workdir's saved state, or to its default."""

    workdir: Path | None = None
    cache: Path | None = None
    devices: str | None = None
    scheduler: str | None = None
    config: Path | None = None
    assignments: tuple[str, ...] = ()  # KEY=VALUE strings from --set
    recipe: str | None = None
    region: tuple[float, ...] | None = None
    max_drop: float | None = None
    budget: float | None = None
    target_recall: float | None = None
    max_false_alarms_per_hour: float | None = None
    max_failed: float | None = None
    dataset: str | None = None
    root: Path | None = None
    train_list: Path | None = None
    val_list: Path | None = None
    limit: int | None = None
    retry_failed: bool = False
    dry_run: bool = False
    class_scores: bool = False
    cut_classes: str | None = None  # comma-separated

    @property
    def gate_target(self) -> GateTarget:
        return GateTarget(self.max_drop, self.budget)

    @property
    def operating_point(self) -> OperatingPoint:
        return OperatingPoint(self.target_recall, self.max_false_alarms_per_hour)

    def assign_operating_point(self) -> Self:
        """Return the options with any operating point as settings too, for a command that stores it in the model."""
        if self.operating_point.is_default:
            return self
        assignments = [f"events.{name}={json.dumps(value)}" for name, value in self.operating_point._asdict().items()]
        return replace(self, assignments=(*self.assignments, *assignments))

    def to_overrides(self) -> dict[str, Any]:
        """Return the settings overrides implied by --recipe, --region, --max-failed, --budget and --max-drop."""
        overrides: dict[str, Any] = {}
        if self.recipe:
            overrides["recipe"] = self.recipe.lower()
        if self.region:
            overrides["frames"] = {"region": list(self.region)}
        if self.max_failed is not None:
            overrides["dataset"] = {"max_failed": self.max_failed}
        if self.budget is not None:
            overrides["gates"] = {"targets": "heldout", "budget": self.budget}
        elif self.max_drop is not None:
            overrides["gates"] = {"targets": "heldout", "budget": None, "max_drop": self.max_drop}
        return overrides
