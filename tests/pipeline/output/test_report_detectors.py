"""The report that `explain` writes with a trained detector, and its page in a headless browser."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from pipeline.output.report.image import read_sprite_tiles
from tests.support.commands import read_report, run_command
from tests.support.tiny import read_predictions
from tests.test_released import extract_archive


def test_recording_report_matches_inference_results(recordings_run, tmp_path, open_report):
    workdir, inference_result = recordings_run
    result = run_command("explain", "--faithfulness", "--workdir", shutil.copytree(workdir, tmp_path / "work"))
    assert "this model has none" in result["notice"]
    assert result["timelines"] == read_report(result)["timelines"] == inference_result["timelines"]
    assert "Report on 1 of 1 recording:" in result["notice"]
    page = open_report(result["report"])
    expect(page.locator("#event-metrics dd").first).to_have_text("4 of 4")
    card = page.locator("article")  # the only one: the spans have no cards
    expect(card).to_contain_text("✓ no errors")
    predicted_bars = card.locator(".predicted button")
    true_bars = card.locator(".ground-truth button")
    for bars in (predicted_bars, true_bars):
        expect(bars).to_have_text(["blue", "red", "blue", "red"])
    predicted_box = predicted_bars.nth(1).bounding_box()
    true_box = true_bars.nth(1).bounding_box()
    assert predicted_box["x"] == pytest.approx(true_box["x"], abs=20) and predicted_box["y"] < true_box["y"]
    page.evaluate("HTMLMediaElement.prototype.play = async () => {}")  # keeps currentTime at the seek target
    true_bars.nth(1).click()
    expect(page.locator("dialog h2")).to_have_text("red: true event, found")
    expect(page.locator(".live-caption")).to_contain_text(re.compile("At 0:10.0: .*truly red"))
    page.get_by_role("button", name="Close").click()
    entries = read_report(result)["predictions"][0]["explanation"]["events"]
    expect(card.locator(".strip img")).to_have_count(len(entries))
    predicted_bars.first.click()
    for entry in entries:
        expect(page.locator("dialog .sentence")).to_have_text(entry["sentence"])
        expect(page.locator("dialog img").first).to_have_attribute("src", entry["sheet"]["file"])
        top_frame = entry["frames"][0]
        tiles = read_sprite_tiles(Path(result["report"]).parent, entry["sheet"])
        assert ("red", "green", "blue")[tiles[top_frame["position"]].mean((0, 1)).argmax()] == entry["label"]
        page.keyboard.press("n")


def test_recording_is_explained_by_id_by_span_and_by_path(recordings_run, recordings_directory, tmp_path, open_report):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    span_id = read_predictions(recordings_run[1])[0]["id"]
    recording_id, _ = span_id.split("@")
    for name in (recording_id, span_id, recordings_directory / recording_id):
        result = run_command("explain", name, "--workdir", workdir)
        [row] = result["predictions"]
        assert ("timelines" in result) == (name == recording_id)
        assert Image.open(result["pictures"][0]).format == "PNG"
        page = open_report(result["report"])
        expect(page.locator("article .strip figure")).to_have_count(len(row["events"]))


def test_released_detector_is_reported_with_its_classifier_evidence(tmp_path, open_report):
    extract_archive("0.2.0", tmp_path)
    model_options = f"--model={tmp_path}/events/model.safetensors", f"--set=backbone.weights={tmp_path}/vit.safetensors"
    detector_option = f"--set=detector.weights={tmp_path}/detr"
    video_path = tmp_path / "recordings/val.mp4"
    result = run_command("explain", video_path, *model_options, detector_option, "--workdir", tmp_path / "work")
    card = open_report(result["report"]).locator("article")
    expect(card.locator(".predicted button")).to_have_count(3)
    expect(card).to_contain_text("The clip classifier's evidence for")
    expect(card.locator(".sentence")).to_have_text(result["predictions"][0]["explanation"]["sentence"])
