"""Excel workbooks: merged cells, formulas, time formats and memory use."""

import datetime
import re
import zipfile

import openpyxl
import pytest
from openpyxl.styles import PatternFill

from tests.support.datasets import (
    SPAN_HEADER,
    get_events,
    load_dataset,
    load_recordings,
    read_recordings_sheet,
    read_sheet,
    write_empty_videos,
    write_files,
)
from tests.support.memory import measure_peak_bytes
from vigat.errors import VigatError


@pytest.fixture
def root(tmp_path):
    return write_empty_videos(tmp_path)


def create_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row.split(","))
    return workbook


def replace_sheet_xml(path, pattern, replacement):
    """Replace the only match of `pattern` in the XML of the workbook's first worksheet."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet_name = "xl/worksheets/sheet1.xml"
    members[sheet_name], match_count = re.subn(pattern, replacement, members[sheet_name])
    assert match_count == 1
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def test_workbook_equals_its_csv(tmp_path):
    expected = read_sheet(tmp_path, "path,label,start,end / a.mp4,7,0:40,75.5 / b.mp4,sit,0:01:15.5,100:02")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    worksheet = workbook.create_sheet("Clips")
    for row in (["Session 3"], [], ["Path", "Label", "Start", "End"], ["a.mp4", 7, datetime.time(0, 40), 75.5]):
        worksheet.append(row)
    worksheet.append(["b.mp4", "sit", datetime.time(0, 1, 15, 500_000), "100:02"])
    worksheet["C4"].number_format = "h:mm"  # the format that Excel gives a typed 0:40
    workbook.save(tmp_path / "labels.xlsx")
    assert load_dataset(tmp_path / "labels.xlsx").videos == expected.videos
    workbook.copy_worksheet(worksheet)
    workbook.save(tmp_path / "labels.xlsx")
    write_files(tmp_path, old_xls="x", invalid_xlsx="x")
    for name, message in (
        ("labels.xlsx", "each list videos"),
        ("old.xls", "Save it as"),
        ("invalid.xlsx", "Save it as"),
    ):
        with pytest.raises(VigatError, match=message):
            load_dataset(tmp_path / name)


def test_merged_cells_are_filled(root):
    header = f"{SPAN_HEADER},split,group"
    workbook = create_workbook("Title", header, "a.mp4,x,1,2,train,g", ",,3,4", ",y,5,6", "b.mp4,,1,2,val,h")
    for cell_range in ("A1:F1", "A3:A5", "B3:B4", "B5:B6", "E3:E5", "F3:F5"):
        workbook.active.merge_cells(cell_range)
    workbook.save(root / "labels.xlsx")
    rows = "a.mp4,x,1,2,train,g / a.mp4,x,3,4,train,g / a.mp4,y,5,6,train,g / b.mp4,y,1,2,val,h"
    assert load_recordings(root / "labels.xlsx") == read_recordings_sheet(root, f"{header} / {rows}")


@pytest.mark.parametrize("row", ["b.mp4,y,=1+1,=2+2", "b.mp4,y,1,=C3+2", "b.mp4,=B2,1,2"])
def test_formula_without_stored_value_is_error(root, row):
    create_workbook(SPAN_HEADER, "a.mp4,x,1,2", row).save(root / "labels.xlsx")
    with pytest.raises(VigatError, match="line 3: a formula has no stored value"):
        load_recordings(root / "labels.xlsx")


def test_formula_with_stored_value_or_in_unused_column_is_read(root):
    create_workbook(f"{SPAN_HEADER},duration", "a.mp4,x,1,=C2+2,=D2-C2").save(root / "labels.xlsx")
    replace_sheet_xml(root / "labels.xlsx", r"C2\+2</f><v ?(/>|></v>)", "C2+2</f><v>3</v>")
    assert get_events(load_recordings(root / "labels.xlsx")) == {"a.mp4": [("x", 1, 3)]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["labels.xlsx", "labels.csv"])
def test_memory_is_proportional_to_non_empty_cells(root, name):
    rows = [f"a.mp4,{'xy'[index % 2]},{index},{index + 1}" for index in range(500)]
    if name == "labels.csv":
        write_files(root, labels_csv="\n".join([SPAN_HEADER + "," * 5000, *rows]))
    else:
        workbook = create_workbook(SPAN_HEADER, *rows)
        for row_number in (*range(1, 502), 100_000):
            workbook.active.cell(row_number, 16384).fill = PatternFill("solid", "FF0000")
        workbook.active["F1"] = "notes"
        workbook.save(root / name)
        merged_range = '</sheetData><mergeCells><mergeCell ref="F1:XFC1048576"/></mergeCells>'
        replace_sheet_xml(root / name, "</sheetData>", merged_range)
    dataset, peak_bytes = measure_peak_bytes(load_dataset, root / name, warm_up_arguments=(root / name,))
    peak_bytes -= 100_000_000 * (name == "labels.csv")  # the read buffer, which is allocated but not touched
    assert len(dataset.videos) == 500 and peak_bytes < 5_000_000
