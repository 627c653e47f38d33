"""`bundle`: a model with its pretrained weights, for a machine with no network."""

from pathlib import Path

from pipeline.config import override_weights_paths, read_overrides
from pipeline.experiment.workdir import Workdir
from pipeline.inference.bundle_writer import write_bundle
from pipeline.inference.required_weights import list_required_weights
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats
from vigat.errors import VigatError
from vigat.models.bundle import locate_model_file
from vigat.models.info import read_model_info


def run_bundle(options: Options, stats: RunStats, model: Path | None, out: Path, for_explain: bool) -> Result:
    stats.interrupt_message = "No bundle was written. The same command starts again."
    model_file = locate_model_file(model or Workdir(options.workdir).model)
    info = read_model_info(model_file)
    if info.recipe.imported_streams or info.recipe.has_imported_encoders:
        raise VigatError(
            f"{model_file} reads imported features, so it has no pretrained weights to bundle. Copy the file itself."
        )
    recipe = override_weights_paths(info.recipe, read_overrides(options.config, options.assignments))
    required = list_required_weights(info.model_copy(update={"recipe": recipe}))
    manifest = write_bundle(model_file, [entry for entry in required if for_explain or not entry.is_for_explain], out)
    if recipe.plugin_digests:
        stats.add_warnings(
            [f"A bundle has no code, so the recipient must install these plug-ins: {', '.join(recipe.plugin_digests)}."]
        )
    weights: list[Result] = [
        {
            "role": role,
            "name": entry.name,
            "revision": entry.revision,
            "bytes": sum(file.size for file in (entry.weights_file, *entry.other_files)),
        }
        for role, entry in manifest.weights.items()
    ]
    return {
        "bundle": str(out.resolve()),
        "bytes": manifest.model.size + sum(entry["bytes"] for entry in weights),
        "weights": weights,
        "omitted_weights": [entry.name for entry in required if entry.role not in manifest.weights],
        "warnings": stats.warnings,
    }
