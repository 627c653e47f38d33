"""The clips of --cut. One directory for each class makes the output a dataset."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import batched
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from cache.hashing import read_stat_signature
from pipeline.annotations.cells import split_at_separators
from pipeline.annotations.names import normalize_class_name, summarize_names
from pipeline.execution.shared_decoders import get_shared_decoders
from pipeline.manifest import CLIP_NAME_PATTERN
from pipeline.output.directory import OutputDirectory
from pipeline.output.events import RecordingEvents, make_unique_names
from pipeline.run_stats import RunStats
from vigat.errors import VideoError, VigatError
from vigat.temporal.events import Event
from vigat.video import Clip
from vigat.video.joined import split_clip

CLIP_VERSION = 1  # increase it when the encoding changes: existing clips are then cut again


def _identify_span(span: Clip) -> list[object]:
    return [span.path, read_stat_signature(span.path), span.start, span.end]


class ClipDirectory:
    """The directory of --cut. With `labels`, only those classes are cut, and other classes' clips are left alone."""

    def __init__(self, directory: Path, labels: Sequence[str] = ()) -> None:
        """Raise VigatError if any clip in `directory` is a training input."""
        self._outputs = OutputDirectory(directory)
        self._labels = labels
        if any(map(self._outputs.manifest.is_training_input, self._list_clips())):
            raise VigatError(
                f"--cut {directory}: training reads the clips in this directory. Choose another directory."
            )

    def check_labels(self, classes: Sequence[str]) -> None:
        """Raise VigatError if a selected label is not one of `classes`, so that a command fails before its work."""
        for label in self._labels:
            if label not in classes:
                suggestions = get_close_matches(label, classes, n=len(classes) or 1, cutoff=0)
                message = summarize_names(f"--cut-classes: {label!r} is not one of the event classes", suggestions)
                raise VigatError(message[0] if message else "--cut-classes: there are no classes. Omit it.")

    def cut_events(
        self, recordings: Sequence[RecordingEvents], timeout: float, stats: RunStats, player_clock: bool = True
    ) -> dict[tuple[str, Event], str]:
        """Write each selected event as a clip, and return the clips' paths by recording path and event.

        `timeout` is the decoder's, in seconds. A clip that cannot be cut adds a warning to `stats`. One that an earlier
        command cut from the same, unchanged file is not cut again.
        """
        labels = self._labels or {event.label for recording in recordings for event in recording.events}
        class_directories = make_unique_names({label: label for label in labels})
        names = {}
        clips = {}
        for recording in recordings:
            for event in recording.events:
                if directory := class_directories.get(event.label):
                    name = f"{directory}/{recording.file_stem}_{event.start:08.2f}-{event.end:08.2f}.mp4"
                    names[recording.path, event] = name
                    clips[name] = Clip(recording.path, event.start, event.end)
        self._outputs.check_names(sorted(clips))
        failed_names = self._write_clips(clips, timeout, stats, player_clock)

        earlier_names = [
            name
            for name in self._list_clips()
            if name not in clips and (not self._labels or PurePosixPath(name).parent.name in class_directories.values())
        ]
        source_paths = {span.path for recording in recordings for span in split_clip(Clip(recording.path))}
        remaining_names = self._remove_clips(earlier_names, source_paths)
        root = self._outputs.directory
        description = f"Earlier clips in {root} that come from other recordings, or were moved or edited"
        stats.add_warnings(summarize_names(description, remaining_names))
        return {key: str(root / name) for key, name in names.items() if name not in failed_names}

    def _write_clips(self, clips: Mapping[str, Clip], timeout: float, stats: RunStats, player_clock: bool) -> set[str]:
        """Write those of `clips`, by name, that are missing or outdated. Return the names of those that failed."""
        file_spans = {name: split_clip(clip) for name, clip in clips.items()}
        inputs = {name: [CLIP_VERSION, player_clock, *map(_identify_span, file_spans[name])] for name in clips}
        pending_names = [name for name in clips if not self._outputs.is_up_to_date(name, inputs[name])]
        failed_names = set()
        decoders = get_shared_decoders(timeout)
        with tqdm(total=len(pending_names), desc="cut", unit="clip", delay=2) as progress_bar:
            # Batching bounds the number of encoded clips in memory.
            for batch in batched(pending_names, 2 * decoders.process_count, strict=False):
                futures = [decoders.submit_cut(clips[name], None, player_clock, with_audio=True) for name in batch]
                for name, future in zip(batch, futures, strict=True):
                    try:
                        self._outputs.write(name, future.result(), file_spans[name][0].path, inputs[name])
                    except VideoError as error:
                        failed_names.add(name)
                        stats.add_warnings([f"{name} could not be cut: {error}"])
                    progress_bar.update()
        return failed_names

    def _list_clips(self) -> list[str]:
        """Return the names, as class/file, of the files that match the naming scheme of --cut."""
        paths = sorted(self._outputs.directory.glob("*/*.mp4"))
        return [f"{path.parent.name}/{path.name}" for path in paths if CLIP_NAME_PATTERN.fullmatch(path.name)]

    def _remove_clips(self, names: Sequence[str], source_paths: Collection[str]) -> list[str]:
        """Delete the unmodified clips of `names` that were cut from `source_paths`. Return the other names."""
        manifest = self._outputs.manifest
        remaining_names = []
        for name in names:
            if manifest.sources.get(name) in source_paths and manifest.is_replaceable(name):
                path = self._outputs.directory / name
                path.unlink()
                with suppress(OSError):  # the class directory is not empty
                    path.parent.rmdir()
            else:
                remaining_names.append(name)
        return remaining_names


def open_clip_directory(directory: Path | None, cut_classes: str | None = None) -> ClipDirectory | None:
    """Return the directory of --cut, if it is given. `cut_classes` is the comma-separated value of --cut-classes."""
    if not directory:
        return None
    labels = list(filter(None, map(normalize_class_name, split_at_separators(cut_classes or "", ","))))
    if cut_classes is not None and not labels:
        raise VigatError('--cut-classes names no class. Give a list such as "falling,walking", or omit it.')
    return ClipDirectory(directory, labels)
