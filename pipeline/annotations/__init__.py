"""Parsers that convert an annotation file (a "list") to rows. They never open a video file.

`reader.read_annotation_rows` decodes the file, converting a workbook to CSV, and calls the first parser that applies:

    elan.parse_elan_document             an ELAN document
    boris_project.parse_boris_project    a BORIS project
    label_studio.parse_label_studio      JSON with Label Studio's keys
    boris_export.parse_boris_export      a header has BORIS's columns
    elan_export.parse_elan_export        the rows have ELAN's columns of times
    per_frame.parse_frame_table          each row is a frame
    activitynet.parse_activitynet_json   the suffix is .json
    hmdb.parse_hmdb_list                 the name is <class>_test_split<n>.txt
    table.parse_table                    a line near the top is a header, or a row in Kinetics' column order
    headerless.parse_headerless_list     any other file

To add a format, write a module with a function that takes the path and the lines and returns `row.AnnotationRow`s, and
add its branch to `read_annotation_rows`. The function must:

- give each row its video's `name` and its `line` number (0 if the format has no lines), and times in seconds;
- pass labels through `names.normalize_class_name`, and splits through `cells.parse_split_cell`;
- raise `errors.build_file_error`, with the line, the cause and the remedy, for input that is invalid or ambiguous.

The first six read the files of annotation tools. They get a `context.ReadContext`, which finds and measures videos for
them. `tool_rows.finalize_rows` applies the `annotations` settings to their rows, and `writers` encodes such files.

`pipeline.datasets` then resolves the names to files, and validates the times, in the same way for every format. It
imports this package, never the reverse.
"""
