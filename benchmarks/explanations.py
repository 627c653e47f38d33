"""Print the figures of docs/explanations.md, and draw contact sheets: python -m benchmarks.explanations SCRATCH"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import DATA_DIRECTORY, KINETICS, WORKOUT, make_workdir_options, run_cli
from pipeline.output import report, tables
from pipeline.output.report.image import draw_frame, read_sprite_tiles
from vigat.explain.boxes import compute_box_iou

JHMDB = DATA_DIRECTORY / "jhmdb"
JHMDB_FRAME_RATE = 30
JHMDB_BOX_SCALE = (320, 240, 320, 240)
IMAGE_COUNT = 20  # in each contact sheet
COLUMN_COUNT = 5


def report_faithfulness(name: str, dataset: Path, scratch: Path) -> tuple[Path, list[dict]]:
    """Train and explain, print the faithfulness table, and return the report's directory and its predictions."""
    workdir_options = make_workdir_options(scratch, f"{name}-fast")
    run_cli("run", "--dataset", dataset, *workdir_options)
    result = run_cli("explain", "--faithfulness", *workdir_options)
    headers, *rows = report.build_faithfulness_table(result["faithfulness"])
    print(f"\n## {name}: {result['videos']} videos in {result['wall_seconds']:.0f} s")
    print(tables.format_table(rows, headers, "github"))
    return Path(result["report"]).parent, json.loads(Path(result["report_json"]).read_text())["predictions"]


def read_actor_boxes() -> dict[tuple[str, int], np.ndarray]:
    """Return JHMDB's ground-truth boxes, as fractions of the frame, by (video id, frame index)."""
    with (JHMDB / "boxes.csv").open() as file:
        _, *rows = csv.reader(file)
    return {(path, int(frame_index)): np.array(box, float) / JHMDB_BOX_SCALE for path, frame_index, *box in rows}


def report_actor_hits(predictions: list[dict]) -> None:
    """Print how often a frame's top box overlaps JHMDB's actor with an IoU of at least 0.5, by the kind of frame."""
    actor_boxes = read_actor_boxes()
    top_frames = [row["explanation"]["frames"][0] for row in predictions]
    hits_by_kind = defaultdict(list)
    for row in predictions:
        for index, frame in enumerate(row["explanation"]["frames"]):
            is_tracked = any("tracked_from" in box for box in frame["objects"])
            kind = "first" if not index else "later, tracked" if is_tracked else "later, detected"
            actor_box = actor_boxes.get((row["id"], round(frame["time"] * JHMDB_FRAME_RATE)))
            iou = 0.0
            if actor_box is not None and frame["objects"]:
                iou = compute_box_iou(np.array([frame["objects"][0]["box"]]), actor_box[None]).item()
            hits_by_kind[kind].append(iou >= 0.5)
    boxes = [box for row in predictions for frame in row["explanation"]["frames"] for box in frame["objects"]]
    boxed_fraction = fmean(bool(frame["objects"]) for frame in top_frames)
    hit_fraction = fmean(hits_by_kind.pop("first"))
    named_fraction = fmean(bool(box["name"]) for box in boxes)
    print(
        f"The first frame has a box in {boxed_fraction:.1%}, and it is the actor in {hit_fraction:.1%}. "
        f"Of {len(boxes)} boxes, {named_fraction:.1%} have names."
    )
    for kind, hits in sorted(hits_by_kind.items()):
        print(f"Of {len(hits)} frames ({kind}), the first box is the actor in {fmean(hits):.1%}.")


def write_contact_sheet(report_directory: Path, predictions: list[dict], path: Path) -> None:
    """Draw the top frame of IMAGE_COUNT random predictions, for visual inspection."""
    row_count = IMAGE_COUNT // COLUMN_COUNT
    figure = Figure((4 * COLUMN_COUNT, 3.2 * row_count), layout="constrained")
    for number, row in enumerate(np.random.default_rng(1).choice(predictions, IMAGE_COUNT, replace=False), 1):
        frame = row["explanation"]["frames"][0]
        axes = figure.add_subplot(row_count, COLUMN_COUNT, number)
        axes.set_title(f"{number}. {row['label']}")
        draw_frame(axes, read_sprite_tiles(report_directory, row["sheet"])[frame["position"]], frame)
    figure.savefig(path, dpi=80)
    print(f"Contact sheet: {path}", flush=True)


def main(scratch: Path) -> None:
    for name, dataset in (("kinetics20", KINETICS), ("workout10", WORKOUT)):
        report_directory, predictions = report_faithfulness(name, dataset, scratch)
        write_contact_sheet(report_directory, predictions, scratch / f"{name}-contact-sheet.png")
    _, predictions = report_faithfulness("jhmdb-1", JHMDB / "split1.csv", scratch)
    report_actor_hits(predictions)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
