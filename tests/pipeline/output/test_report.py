"""The report that `explain` writes, and its page in a headless browser."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from pipeline.inference.report_progress import JOURNAL_NAME
from pipeline.output import report
from pipeline.output.directory import OutputDirectory
from tests.support.commands import read_report, run_command, run_failing_command
from tests.support.tiny import read_predictions, write_clip
from tests.support.video_files import write_video
from vigat.errors import VigatError
from vigat.models.info import read_model_info

MARKUP_LIKE_NAMES = ["<script>", "=1+1", "</script><img src=x onerror=alert(1)>", "$\\oops$"]


class ExplainRun(NamedTuple):
    workdir: Path
    result: dict[str, Any]

    @property
    def model_path(self):
        return self.workdir / "model.safetensors"


@pytest.fixture(scope="module")
def explain_run(reference_run, tmp_path_factory):
    """`explain --faithfulness` on the validation split of `reference_run`."""
    workdir = shutil.copytree(reference_run[0], tmp_path_factory.mktemp("explain") / "work")
    return ExplainRun(workdir, run_command("explain", "--faithfulness", "--workdir", workdir))


def write_custom_report(explain_run, output_directory, rows, classes=None, **summary_changes):
    """Write a report of `rows` with the summary, sprite sheets and model of `explain_run`. Return the page's path."""
    summary = read_report(explain_run.result) | summary_changes
    del summary["predictions"]
    shutil.copytree(explain_run.workdir / "report/frames", output_directory / "frames")
    info = read_model_info(explain_run.model_path)
    if classes:
        info = info.model_copy(update={"classes": classes})
    return report.write_report(OutputDirectory(output_directory), summary, rows, info)[0]


def generate_rows(explain_run, classes, row_count):
    """Return synthetic rows that share the top frame of one real row. Every seventh prediction is wrong."""
    template = read_report(explain_run.result)["predictions"][0]
    explanation = template["explanation"]
    # The page's size dominates the time of these tests, so fields that they do not display are emptied.
    explanation |= {"frames": explanation["frames"][:1], "seen": [], "alternatives": [], "streams": {}}
    template["gates"] = []
    rng = np.random.default_rng(0)
    rows = []
    for index in range(row_count):
        true_label = classes[index % len(classes)]
        label = classes[(index + (index % 7 == 0)) % len(classes)]
        confidence = rng.uniform(0.5, 1)
        scores = {label: confidence, classes[(index + 2) % len(classes)]: 1 - confidence}
        rows.append(template | {"id": f"{true_label}/{index}", "label": label, "scores": scores, "truth": [true_label]})
    return rows


def test_split_report_matches_inference_results(explain_run, reference_run, open_report):
    result = explain_run.result
    _, inference_result = reference_run
    rows = read_report(result)["predictions"]
    for row, expected_row in zip(rows, read_predictions(inference_result), strict=True):
        assert all(row[key] == expected_row[key] for key in ("id", "label", "exit_step", "frames"))
        assert row["explanation"]["label"] == row["label"]
    assert result["top1"] == inference_result["top1"]
    assert result["faithfulness"]["videos"] == 6 and "object deletion" in result["notice"]

    page = open_report(result["report"])
    expect(page.locator("#faithfulness")).to_contain_text("fidelity plus")
    expect(page.locator("#accuracy")).to_have_text(f"{result['top1']:.1f}%")
    row = rows[0]
    card = page.locator("article").first
    expect(card.locator(".sentence")).to_have_text(row["explanation"]["sentence"])
    assert row["explanation"]["frames"][0]["objects"]
    assert not card.locator(".gates").count()  # the details are rendered on demand
    card.get_by_text("How it decided").click()
    expect(card.locator(".filmstrip > *")).to_have_count(16)
    expect(card.locator(".examined")).to_have_count(len(row["frames"]))
    expect(card.locator(".gates li")).to_have_count(row["exit_step"] + 1)
    card.get_by_role("button", name="WiD").click()
    wid_frames = row["explanation"]["alternatives"][0]["frames"]
    expect(card.locator(".decision-details .box")).to_have_count(sum(len(frame["objects"]) for frame in wid_frames))


def test_each_video_selection_gets_separate_report_directory(explain_run, colour_dataset):
    html_path = explain_run.workdir / "report/index.html"
    assert explain_run.result["report"] == str(html_path)
    original_html = html_path.read_bytes()
    first_row = read_report(explain_run.result)["predictions"][0]
    selections = [
        [first_row["id"]],
        ["--split", "train"],
        [colour_dataset / "val/red/red_4.mp4"],
        [colour_dataset / "val/red/red_5.mp4"],
    ]
    results = [run_command("explain", *arguments, "--workdir", explain_run.workdir) for arguments in selections]
    assert len({Path(result["report"]).parent for result in results} - {html_path.parent}) == len(selections)
    assert html_path.read_bytes() == original_html

    id_result = results[0]  # a dataset id is explained from the cache
    assert id_result["predictions"][0]["sheet"] == first_row["sheet"] and not any(id_result["computed"].values())
    assert Image.open(id_result["pictures"][0]).format == "PNG"


def test_edited_report_is_not_overwritten(explain_run, tmp_path):
    workdir = shutil.copytree(explain_run.workdir, tmp_path / "work")
    html_path = workdir / "report/index.html"
    report.prepare_directory(OutputDirectory(html_path.parent))  # an unmodified report is accepted
    edited_html = html_path.read_text() + "<p>my note"
    html_path.write_text(edited_html)
    assert Path(run_command("explain", "--workdir", workdir)["report"]) == html_path.with_name("index-2.html")
    assert "changed since" in run_failing_command("explain", "--workdir", workdir, "--out", html_path.parent)
    assert html_path.read_text() == edited_html


def test_only_partial_report_says_that_more_is_coming(explain_run, tmp_path, open_report):
    rows = read_report(explain_run.result)["predictions"][:2]
    page = open_report(write_custom_report(explain_run, tmp_path, rows, pending=1200))
    expect(page.locator("#pending")).to_contain_text("2 explained, 1,200 to go")
    assert 'id="pending"' not in Path(explain_run.result["report"]).read_text()
    assert not (explain_run.workdir / "report" / JOURNAL_NAME).exists()


def test_unrelated_index_html_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(VigatError, match="did not write it"):
        report.prepare_directory(OutputDirectory(tmp_path))


def test_glance_report_uses_cache_for_deleted_video(colour_dataset, tiny_config, tmp_path, open_report):
    video_directory = shutil.copytree(colour_dataset, tmp_path / "videos")
    workdir = tmp_path / "work"
    csv_path = video_directory / "list.csv"
    val_paths = [video_directory / "val/blue/blue_4.mp4", video_directory / "val/red/red_4.mp4"]
    paths = [*sorted(video_directory.glob("train/blue/*.mp4")), *sorted(video_directory.glob("train/red/*.mp4"))]
    lines = [f"{path},{path.parent.name},{path.parts[-3]}" for path in (*paths, *val_paths)]
    csv_path.write_text("\n".join(["path,label,split", *lines]))
    run_command("run", "--dataset", csv_path, "--recipe", "glance", "--config", tiny_config, "--workdir", workdir)
    val_paths[0].unlink()

    result = run_command("explain", "--workdir", workdir)
    deleted_row, readable_row = read_report(result)["predictions"]
    assert not result["failed"] and result["computed"]["detect"]
    assert deleted_row["sheet"] and "unavailable" in deleted_row["explanation"]["note"]
    assert "did not affect" in readable_row["explanation"]["note"]
    page = open_report(result["report"])
    cards = page.locator("article")
    expect(cards.nth(1).locator(".box").first).to_be_visible()
    cards.first.locator(".dialog-button").first.click()
    expect(page.locator("dialog")).to_contain_text("was unavailable")


def test_report_covers_long_and_corrupt_files(explain_run, tmp_path, open_report):
    long_path = write_clip(tmp_path / "long.mp4", ["red", "blue"], 0, 6)
    corrupt_path = tmp_path / "corrupt.mp4"
    corrupt_path.write_text("not a video")
    output_directory = tmp_path / "out"
    user_file = output_directory / "frames/user.jpg"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("user content")

    options = "--model", explain_run.model_path, "--out", output_directory
    result = run_command("explain", long_path, corrupt_path, *options, status=3)
    [row] = result["predictions"]
    [image_path] = result["pictures"]
    assert [segment["label"] for segment in row["timeline"]] == ["red", "blue"]
    assert Image.open(image_path).width > 1000
    assert user_file.read_text() == "user content"
    red, _, blue = np.asarray(Image.open(output_directory / row["sheet"]["file"])).mean((0, 1))
    assert (red > blue) == (row["label"] == "red")  # the frames come from the window that has the predicted label
    page = open_report(result["report"])
    expect(page.locator(".predicted button")).to_have_text(["red", "blue"])
    expect(page.locator("#failed")).to_contain_text("corrupt.mp4")


def test_imported_features_are_ranked_without_images(shared_directory, tmp_path, open_report):
    golden_directory = shared_directory / "golden"
    golden = np.load(golden_directory / "vectors.npz")
    for subdirectory, key in (("vit_global", "global_features"), ("vit_local", "object_features")):
        (tmp_path / subdirectory).mkdir()
        for index in range(3):
            np.save(tmp_path / subdirectory / f"v{index}.npy", golden[key][index])
    (tmp_path / "list.csv").write_text("id,label,split\nv0,0,val\nv1,1,train\nv2,0,train\n")
    workdir = tmp_path / "work"
    inputs = "--features", tmp_path, "--dataset", tmp_path / "list.csv"
    checkpoints = "--head", golden_directory / "head.pt", "--gates", golden_directory / "gates.pt"
    run_command("import", *inputs, *checkpoints, "--schedule", "2,4,6", "--workdir", workdir)

    result = run_command("explain", "--faithfulness", "--workdir", workdir)
    assert read_report(result)["predictions"][0]["exit_step"] == golden["exit_gate"][0]
    assert result["faithfulness"]
    card = open_report(result["report"]).locator("article")
    expect(card).to_contain_text("imported without")
    expect(card.locator(".frames li").first).to_contain_text("slot")
    card.get_by_text("How it decided").click()
    expect(card.locator(".gates li").first).to_be_visible()


def test_filters_and_pagination_work_on_large_report(explain_run, tmp_path, open_report):
    classes = [f"class {index}" for index in range(200)]
    rows = generate_rows(explain_run, classes, 3000)
    page = open_report(write_custom_report(explain_run, tmp_path, rows, classes))

    def assert_rows_listed(expected_rows):
        expect(page.locator("#count")).to_have_text(f"{len(expected_rows):,} of 3,000 videos")
        expect(page.locator("article code")).to_have_text([row["id"] for row in expected_rows[:20]])

    def get_confidence(row):
        return row["scores"][row["label"]]

    assert_rows_listed(rows)
    assert page.locator("*").count() < len(rows)  # the DOM grows with neither the videos nor the matrix's area
    page.click("#next")
    expect(page.locator("article code").first).to_have_text(rows[20]["id"])
    page.select_option("[name=result]", label="wrong")
    wrong_rows = rows[::7]
    assert_rows_listed(wrong_rows)
    page.fill("[name=least]", "60")
    page.fill("[name=most]", "80")
    mid_confidence_rows = [row for row in wrong_rows if 60 <= round(100 * get_confidence(row)) <= 80]
    assert_rows_listed(mid_confidence_rows)
    page.select_option("[name=order]", label="lowest confidence first")
    assert_rows_listed(sorted(mid_confidence_rows, key=get_confidence))
    page.click("#clear")
    assert_rows_listed(rows)
    page.select_option("[name=truth]", "class 3")
    assert_rows_listed(rows[3::200])
    page.fill("[name=search]", "no such id")
    assert_rows_listed([])
    page.get_by_title("of class 0 predicted as class 1", exact=False).click()
    assert_rows_listed(rows[::1400])


def test_markup_in_class_names_is_rendered_as_text(explain_run, tmp_path, open_report):
    rows = generate_rows(explain_run, MARKUP_LIKE_NAMES, 8)
    page = open_report(write_custom_report(explain_run, tmp_path, rows, MARKUP_LIKE_NAMES, title="<script>"))
    expect(page.locator("h1")).to_have_text("<script>")
    expect(page.locator("article h2")).to_have_text([row["label"] for row in rows])
    expect(page.locator("script")).to_have_count(2)
    for name in MARKUP_LIKE_NAMES:
        page.select_option("[name=truth]", name)
        expect(page.locator("article code")).to_have_text([row["id"] for row in rows if row["truth"] == [name]])
    [image_path] = report.write_explanation_images(OutputDirectory(tmp_path), rows[3:4])  # its label is invalid TeX
    assert image_path.parent == tmp_path / "pictures"


def test_url_restores_view_after_reload_back_and_sharing(explain_run, tmp_path, open_report):
    classes = ["a", "b", "c"]
    rows = generate_rows(explain_run, classes, 75)
    page = open_report(write_custom_report(explain_run, tmp_path, rows, classes))
    class_b_ids = [row["id"] for row in rows[1::3]]
    card_ids = page.locator("article code")
    page.select_option("[name=truth]", "b")
    page.click("#next")
    expect(page.locator("article").first).to_be_focused()
    page.reload()
    expect(card_ids).to_have_text(class_b_ids[20:])
    page.get_by_role("link", name="JSON").click()
    page.go_back()
    expect(card_ids).to_have_text(class_b_ids[20:])
    expect(page.locator("[name=truth]")).to_have_value("b")
    page.locator("article .dialog-button").first.click()
    expect(page.locator("dialog .box").first).to_be_visible()
    dialog_url = page.url
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    page.go_back()
    expect(card_ids).to_have_text(class_b_ids[:20])
    page.locator("[name=search]").press_sequentially("b/10")  # four keystrokes add one history entry
    page.go_back()
    expect(card_ids).to_have_text(class_b_ids[:20])
    page.go_back()
    expect(page.locator("#count")).to_have_text("75 of 75 videos")
    expect(page.locator("[name=truth]")).to_have_value("")
    page.goto("about:blank")
    page.goto(dialog_url)
    expect(page.locator("dialog .box").first).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("article", has_text=class_b_ids[20]).first).to_be_in_viewport()


def test_summary_filters_work_by_keyboard_and_on_narrow_screens(explain_run, tmp_path, open_report):
    report_data = read_report(explain_run.result)
    rows = [row | {"scores": {row["label"]: 0.956}} for row in report_data["predictions"]]
    report_data["by_class"][1]["recall"] = 10.0  # makes green the first row of the class table
    page = open_report(write_custom_report(explain_run, tmp_path, rows, by_class=report_data["by_class"]))
    page.fill("[name=least]", "96")  # the filter compares the rounded percentage that the cards display
    expect(page.locator("#count")).to_have_text("6 of 6 videos")
    page.get_by_role("button", name="2 of red predicted as red").press("Enter")
    expect(page.locator("article").first).to_be_focused()
    for width in (768, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert min(tile.bounding_box()["width"] for tile in page.locator(".frames .tile").all()) >= 200
    expect(page.locator("#confusion")).to_be_hidden()
    page.locator("#by-class button").first.click()
    expect(page.locator("article h2")).to_have_text(["green", "green"])


def test_card_shows_true_class_and_seeks_to_frame(explain_run, tmp_path, open_report):
    """The first video is mislabelled H.264, which plays directly. The second is MPEG-4 part 2 and needs a preview."""
    red_image = np.full((64, 96, 3), (200, 40, 40), np.uint8)
    (tmp_path / "blue").mkdir()
    write_video(tmp_path / "blue/it's #1?.mp4", images=[red_image] * 50)
    write_clip(tmp_path / "red/mpeg4.mp4", ["red"], 1)
    (tmp_path / "list.csv").write_text("path,label,split\nblue/it's #1?.mp4,blue,val\nred/mpeg4.mp4,red,val")
    workdir = tmp_path / "work"
    run_command("extract", "--dataset", tmp_path / "list.csv", "--stage", "frames", "--workdir", workdir)

    result = run_command("explain", "--model", explain_run.model_path, "--workdir", workdir)
    rows = read_report(result)["predictions"]
    assert rows[0]["explanation"]["truth"]["label"] == "blue" and "truth" not in rows[1]["explanation"]
    assert [row["video"].get("is_preview", False) for row in rows] == [False, True]
    page = open_report(result["report"])
    expect(page.locator(".comparison h3").nth(1)).to_contain_text("“blue”")
    page.evaluate("HTMLMediaElement.prototype.play = async () => {}")  # keeps currentTime at the seek target
    for row, card in zip(rows, page.locator("article").all(), strict=True):
        card.locator(".dialog-button").first.click()
        expect(page.locator("dialog")).to_contain_text(row["video"]["path"])
        page.wait_for_function("document.querySelector('video').readyState >= 2")
        source_time = page.evaluate("document.querySelector('video').currentTime") + row["video"]["start"]
        assert source_time == pytest.approx(row["explanation"]["frames"][0]["time"], abs=0.01)
        page.get_by_role("button", name="Close").click()


def test_dialog_restores_focus_and_history(explain_run, open_report):
    page = open_report(explain_run.result["report"])
    page.select_option("[name=truth]", "red")
    frame_button = page.locator("article .dialog-button").first
    frame_button.press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    page.wait_for_url("**#truth=red")
    expect(frame_button).to_be_focused()
    page.go_back()
    expect(page.locator("#count")).to_have_text("6 of 6 videos")
    expect(page.locator("dialog")).to_be_hidden()


def test_filters_are_reached_by_link_key_and_file_name(explain_run, tmp_path, open_report):
    rows = generate_rows(explain_run, ["a", "b", "c"], 30)
    rows[4]["video"] = rows[4]["video"] | {"path": "/data/b/Fourth_000010.avi"}
    rows[7]["video"] = None
    page = open_report(write_custom_report(explain_run, tmp_path, rows, ["a", "b", "c"]))
    page.set_viewport_size({"width": 390, "height": 400})
    report_url = page.url
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("[name=truth]")).to_be_focused()
    page.locator("h1").click()
    page.keyboard.press("/")
    expect(page.locator("[name=truth]")).to_be_focused()
    for query, row in (("fourth_000010.avi", rows[4]), ("/data/b/Fourth_000010.avi", rows[4]), ("7.mp4", rows[7])):
        page.fill("[name=search]", query)
        expect(page.locator("article code")).to_have_text([row["id"]])

    page.goto("about:blank")
    page.goto(f"{report_url}#truth=b")
    expect(page.locator("article").first).to_be_in_viewport()
    for invalid_parameter in ("frame=99", "time=abc", "event=3", "least=abc&order=abc&page=abc"):
        page.goto(f"{report_url}#card=c/5&{invalid_parameter}")
        expect(page.locator("article", has_text="c/5")).to_be_focused()
        expect(page.locator("dialog")).to_be_hidden()


def test_multilabel_card_has_view_for_each_label(trained_workdir, colour_dataset, tiny_config, tmp_path, open_report):
    lines = [
        f"{path},{path.parent.name};{'cold' if 'blue' in path.name else 'warm'},{path.parts[-3]}"
        for path in sorted(colour_dataset.rglob("*.mp4"))
        if path.parts[-3] == "train" or path.name in ("blue_4.mp4", "red_4.mp4")
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *lines]))
    run_command("run", "--dataset", tmp_path / "list.csv", "--config", tiny_config, "--workdir", trained_workdir)
    page = open_report(run_command("explain", "--workdir", trained_workdir)["report"])
    page.select_option("[name=answer]", "cold")
    expect(page.locator("#count")).to_have_text("1 of 2 videos")
    page.get_by_text("How it decided").click()
    for label in ("blue", "cold"):
        page.get_by_role("button", name=f"Why “{label}”").click()
        expect(page.locator(".decision-details .box").first).to_be_visible()


def test_false_positive_on_negative_example_is_listed_as_wrong(explain_run, tmp_path, open_report):
    template = read_report(explain_run.result)["predictions"][0] | {"truth": []}
    rows = [
        template | {"id": "false positive", "labels": ["red"], "is_negative": True},
        template | {"id": "true negative", "labels": [], "is_negative": True},
        template | {"id": "unlabelled", "labels": ["red"], "is_negative": False},
    ]
    page = open_report(write_custom_report(explain_run, tmp_path, rows))
    for option, expected_id, expected_text in (
        ("wrong", "false positive", "truly none"),
        ("right", "true negative", "✓ right"),
    ):
        page.locator("select[name=result]").select_option(label=option)
        expect(page.locator("article header code")).to_have_text([expected_id])
        expect(page.locator("article header")).to_contain_text(expected_text)
