"""Reject a grid before any feature is extracted or any model is trained."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.config import Config
from pipeline.experiment.session import Experiment, apply_options, load_config, open_experiment
from pipeline.experiment.trainability import check_trainable
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.run_stats import RunStats
from pipeline.runs.steps import has_validation_split
from pipeline.sweep.grid import SEED_KEY, Combination, apply_combination, format_combination, make_group_key
from vigat.encoders.catalogue import get_model_spec
from vigat.errors import VigatError
from vigat.settings import PRETRAINED_SECTIONS, GateSettings

TRAINING_SECTIONS = (SEED_KEY, "head", "gates")  # these settings do not change how a dataset is read
CLIP_SECTIONS = ("head", "gates", "schedule", "saliency", "policy", "detector", "objects")
DETECTOR_KEYS = ("head.folds", "gates.max_drop")  # the only settings of CLIP_SECTIONS that a segment detector uses


def _check_pretrained_models(config: Config, combination: Combination) -> None:
    """Raise VigatError if `combination` gives a model name or a weights path that does not exist."""
    for name in PRETRAINED_SECTIONS:
        section = getattr(config, name)
        if not (section and combination.keys() & {name, f"{name}.name", f"{name}.weights"}):
            continue
        if section.weights and not Path(section.weights).exists():
            raise VigatError(f"{name}.weights: {section.weights} does not exist. Check the path.")
        if not section.weights and (list_hub_files := get_model_spec(section).list_hub_files):
            list_hub_files(section)  # raises VigatError for a name that timm does not have


def _load_distinct_configs(options: Options, combinations: Sequence[Combination]) -> list[Config]:
    """Return each combination's settings. Raise VigatError if any is invalid, or equals another."""
    saved_state = Workdir(options.workdir).load_state()
    configs: list[Config] = []
    for combination in combinations:
        run_options = apply_combination(options, combination)
        try:
            config = load_config(run_options, apply_options(run_options, saved_state))
            _check_pretrained_models(config, combination)
        except VigatError as error:
            raise VigatError(f"With --grid {format_combination(combination)}: {error}") from error
        if config in configs:
            names = [format_combination(combinations[configs.index(config)]), format_combination(combination)]
            raise VigatError(f"--grid: ({names[0]}) and ({names[1]}) give the same settings. Remove one value.")
        configs.append(config)
    return configs


def _list_used_gate_settings(gates: GateSettings) -> set[str]:
    names = {"targets"}
    if gates.targets == "beta":
        names |= GateSettings.model_fields.keys() - {"budget", "max_drop"}
    if gates.needs_held_out:
        names |= {"budget"} if gates.budget else {"budget", "max_drop"}
    return names


def _explain_unused_key(key: str, config: Config, trains_detector: bool) -> str | None:
    """Return why training ignores the setting `key`, with the remedy, or None if it may use it."""
    section, _, name = key.partition(".")
    gates = config.gates
    if trains_detector:
        if section in CLIP_SECTIONS and key not in DETECTOR_KEYS:
            return "a segment detector does not use it. To vary its cost, sweep gates.max_drop or events.schedule."
    elif section == "events" and name:
        return "it is for recordings and untrimmed videos, and this dataset is read as clips. Omit it."
    elif section == "gates" and name and name not in _list_used_gate_settings(gates):
        return (
            f"gates.targets={gates.targets}, gates.beta={gates.beta} and gates.budget={gates.budget} disable it. Use "
            "--set gates.targets=heldout for gates.budget or gates.max_drop, or else --set gates.targets=beta."
        )
    return None


def _check_experiment(experiment: Experiment) -> None:
    check_trainable(experiment)
    if not has_validation_split(experiment):
        raise VigatError(
            f"{experiment.state.dataset} has no val videos to score the models on. Add some, or set dataset.val_share."
        )


def validate_combinations(options: Options, combinations: Sequence[Combination]) -> None:
    """Raise VigatError unless each combination can be trained and scored, and each key matters in at least one.

    Nothing is written.
    """
    configs = _load_distinct_configs(options, combinations)
    properties_by_group: dict[str, tuple[bool, bool]] = {}
    reasons_by_key: dict[str, list[str | None]] = {key: [] for key in combinations[0]}
    for combination, config in zip(combinations, configs, strict=True):
        group = make_group_key(combination, TRAINING_SECTIONS)
        if group not in properties_by_group:
            with open_experiment(apply_combination(options, combination), RunStats(), writes=False) as experiment:
                _check_experiment(experiment)
                properties_by_group[group] = experiment.dataset.trains_detector, experiment.recipe.has_imported_encoders
        trains_detector, has_unknown_costs = properties_by_group[group]
        if combination.get("gates.budget") and has_unknown_costs:
            raise VigatError("--grid gates.budget: the cost of imported features is not known. Sweep gates.max_drop.")
        for key, reasons in reasons_by_key.items():
            reasons.append(_explain_unused_key(key, config, trains_detector))
    for key, reasons in reasons_by_key.items():
        if all(reasons):
            raise VigatError(f"--grid {key} would have no effect: {reasons[0]}")
