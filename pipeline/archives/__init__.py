"""A camera's archive: files that follow each other by the clock are one recording. See docs/archives.md.

`clocks` parses a file's start from its path, `joining` finds the recordings, `unfinished_files` finds the files that
are still being written, and `annotations` moves a list's rows from files to recordings. None of them opens a video:
`pipeline.experiment.file_joiner` supplies the durations, and writes each recording as a joined video
(`vigat.video.joined`), which every later step reads like a file.
"""
