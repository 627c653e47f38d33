"""The explanation report: an HTML page that works offline, the same data as JSON, and PNG images."""

from pipeline.output.report.image import write_explanation_images
from pipeline.output.report.marks import mark_recording
from pipeline.output.report.page import (
    build_faithfulness_table,
    format_faithfulness_caption,
    prepare_directory,
    write_report,
)

__all__ = [
    "build_faithfulness_table",
    "format_faithfulness_caption",
    "mark_recording",
    "prepare_directory",
    "write_explanation_images",
    "write_report",
]
