"""A video's timeline (the display time and decoding cost of each frame), and the choice of frames for a clip."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from vigat.errors import VideoError

type Size = tuple[int, int]  # width and height

SEEK_UNDERSHOOT_KEYFRAMES = 8  # a seek may land this many keyframes before its target
TIME_EPSILON = 1e-6  # seconds. Absorbs rounding, so that a time on a frame boundary belongs to the later frame


@dataclass(frozen=True)
class Clip:
    """A video, or its span from `start` to `end` seconds.

    A clip's positions are the times at which frames are sampled. By default they are spread evenly over the span.

    With `maybe_cut`, the file may already be trimmed to the span, which then applies only to a file over twice as long.
    With `step`, the positions are that many seconds apart, regardless of the span's length.
    With `snap`, each position moves to the nearest point of the file's grid with that step in seconds.
    """

    path: str
    start: float | None = None
    end: float | None = None
    maybe_cut: bool = False
    step: float | None = None
    snap: float | None = None


def count_grid_points(duration: float, step: float) -> int:
    """Return the number of grid points in `duration` seconds. Point i is at (i + 0.5) * `step` seconds."""
    return max(1, round(duration / step))


def find_nearest_grid_points(start: float, end: float, count: int, duration: float, step: float) -> np.ndarray:
    """Return the (count,) indices of the grid points nearest to evenly spaced positions from `start` to `end`.

    The grid covers a file of `duration` seconds, with points `step` seconds apart.
    """
    position_times = start + (end - start) * (np.arange(count) + 0.5) / count
    return (position_times / step).astype(int).clip(max=count_grid_points(duration, step) - 1)


class Playback(NamedTuple):
    """How a player's output differs from a file's stored frames. The defaults mean no difference."""

    delay: float = 0.0  # seconds on a player's clock before the first frame
    primaries: int | None = None  # the ITU-T H.273 code of wide-gamut colour primaries to convert from

    def apply_settings(self, player_clock: bool, convert_primaries: bool) -> Playback:
        """Return a copy with each field reset to its default if the corresponding setting is off."""
        return Playback(self.delay if player_clock else 0.0, self.primaries if convert_primaries else None)


class FileSummary(NamedTuple):
    """What decides whether a file continues another one."""

    duration: float  # in seconds
    width: int
    height: int
    creation_time: float | None


@dataclass(frozen=True, eq=False)
class Timeline:
    """The n frames of a video, in display order."""

    times: np.ndarray  # (n,) start times in seconds. The first is `playback.delay`
    duration: float  # the end time of the last frame
    decode_costs: np.ndarray  # (n,) the number of other frames that must be decoded to reach each frame
    size: Size  # as displayed
    is_truncated: bool  # a small part of the file's end is missing, as after an interrupted recording
    is_browser_playable: bool
    playback: Playback = field(default=Playback(), kw_only=True)
    first_timestamp: float = field(default=0.0, kw_only=True)  # the first frame's stored timestamp, in seconds
    creation_time: float | None = field(default=None, kw_only=True)  # the Unix time in the container's metadata
    took_full_decode: bool = field(default=False, kw_only=True)  # building this timeline decoded every frame

    def with_playback(self, playback: Playback) -> Self:
        """Return a copy whose first frame is at `playback.delay`."""
        shift = playback.delay - self.playback.delay
        return replace(self, times=self.times + shift, duration=self.duration + shift, playback=playback)

    def compute_scaled_size(self, max_side: int | None) -> Size:
        """Return the frame size, scaled down if needed so that its shorter side is at most `max_side`."""
        width, height = self.size
        scale = min(1, max_side / min(self.size)) if max_side else 1
        return round(width * scale), round(height * scale)

    def resolve_span(self, clip: Clip) -> tuple[float, float]:
        """Return the start and end times, in seconds, between which `clip` is sampled.

        An end after the video's end is clamped if it overruns by at most 1 s, or at least half of the span exists.
        Any other span that is not inside the video raises VideoError.
        """
        start = clip.start or 0.0
        end = self.duration if clip.end is None else clip.end
        if clip.maybe_cut and self.duration <= 2 * (end - start):
            return 0.0, self.duration
        clamped_end = min(end, self.duration)
        overlap = clamped_end - start
        # The negated form also rejects NaN.
        if not (start >= 0 and overlap > 0 and end - self.duration <= max(1, overlap)):
            raise VideoError(
                f"{clip.path} lasts {self.duration:g} s and has no span from {start:g} to {end:g} s. "
                "Correct the start and end, or supply the untrimmed video."
            )
        return start, clamped_end

    def find_displayed_frames(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the frame displayed at each of `times`. A time before the first frame gives 0."""
        return (np.searchsorted(self.times, times + TIME_EPSILON) - 1).clip(0)

    def select_frames(self, indices: np.ndarray) -> Self:
        """Return a timeline of only the frames `indices`, in that order, which is cheap to send to a decoder."""
        return replace(self, times=self.times[indices], decode_costs=self.decode_costs[indices])

    def choose_frame_indices(self, start: float, end: float, count: int, nearby: bool) -> np.ndarray:
        """Return the (count,) indices of the frames displayed at the midpoints of equal intervals of a span.

        With `nearby`, an interval's cheapest frame is used instead if its decoding cost is less than half as much.
        """
        if end > self.times[0]:
            start = max(start, self.times[0])  # no position is placed before the first frame
        edges = np.linspace(start, end, count + 1)
        midpoints = (edges[:-1] + edges[1:]) / 2
        indices = self.find_displayed_frames(midpoints)
        if nearby:
            costs = self.decode_costs
            edge_indices = np.searchsorted(self.times, edges - TIME_EPSILON)
            for position, midpoint in enumerate(midpoints):
                candidates = np.arange(edge_indices[position], edge_indices[position + 1])
                current_cost = int(costs[indices[position]])
                candidate_costs: np.ndarray = costs[candidates]
                candidates = candidates[2 * candidate_costs < current_cost]
                if len(candidates):
                    cheapest = candidates[costs[candidates] == costs[candidates].min()]
                    indices[position] = cheapest[np.abs(self.times[cheapest] - midpoint).argmin()]
        return indices.astype(np.int64)

    def choose_burst_indices(
        self, indices: np.ndarray, start: float, end: float, gap: float, nearby: bool = False
    ) -> np.ndarray:
        """Return (len(indices), 3) frame indices: a burst centred on each of `indices`.

        A burst is three frames about `gap` seconds apart, between `start` and `end`, and distinct if possible.
        With `nearby`, a burst that would extend back across a keyframe starts at its centre frame instead, so that
        the preceding group of pictures is not decoded.
        """
        first_index = int(self.find_displayed_frames(np.array(start)))
        last_index = max(first_index, int(np.searchsorted(self.times, end - TIME_EPSILON)) - 1)
        # The frame period is measured locally, because the frame rate may vary.
        lower_indices = (indices - 2).clip(first_index)
        upper_indices = (indices + 2).clip(max=last_index)
        periods = (self.times[upper_indices] - self.times[lower_indices]) / (upper_indices - lower_indices).clip(1)
        max_stride = max(1, (last_index - first_index) // 2)
        strides = np.round(gap / periods.clip(TIME_EPSILON)).clip(1, max_stride).astype(int)
        centers = indices.clip(first_index + strides, last_index - strides)
        centered_bursts = (centers[:, None] + strides[:, None] * np.arange(-1, 2)).clip(first_index, last_index)
        shifted_bursts = (centers[:, None] + strides[:, None] * np.arange(3)).clip(first_index, last_index)
        is_cheaper = 2 * self.decode_costs[shifted_bursts].max(1) < self.decode_costs[centered_bursts[:, 0]]
        is_in_span = centers + 2 * strides <= last_index
        return np.where((nearby & is_cheaper & is_in_span)[:, None], shifted_bursts, centered_bursts)

    def choose_keyframe_bursts(self, indices: np.ndarray, gap: float) -> np.ndarray:
        """Return (len(indices), 3) frame indices, `gap` seconds apart around each of `indices`.

        Each is then replaced by the preceding keyframe, if that is at most 2·`gap` earlier.
        """
        bursts = self.find_displayed_frames(self.times[indices, None] + gap * np.arange(-1, 2))
        keyframes = self._keyframe_indices[np.searchsorted(self._keyframe_indices, bursts, "right") - 1]
        return np.where(self.times[bursts] - self.times[keyframes] <= 2 * gap, keyframes, bursts)

    @cached_property
    def _keyframe_indices(self) -> np.ndarray:
        return np.union1d(0, np.flatnonzero(self.decode_costs == 0))


@dataclass(frozen=True, eq=False)
class DirectoryTimeline(Timeline):
    """The timeline of a directory of images."""

    file_names: list[str]  # one per frame

    def select_frames(self, indices: np.ndarray) -> Self:
        return replace(super().select_frames(indices), file_names=[self.file_names[index] for index in indices])


class SeekPoints(NamedTuple):
    """The keyframe packets that are valid seek targets, in file order. After a seek, the byte offset identifies one."""

    packet_indices: np.ndarray
    byte_offsets: np.ndarray
    timestamps: np.ndarray | None  # the seek arguments; None if the format has no index and is sought by byte offset

    def find_preceding_point(self, packet_index: int) -> int:
        """Return the index of the last seek point at or before `packet_index`, or -1 if there is none."""
        return int(np.searchsorted(self.packet_indices, packet_index, "right")) - 1

    def select_range(self, first_packet: int, last_packet: int) -> SeekPoints:
        """Return the points on which a seek to any packet from `first_packet` to `last_packet` can land."""
        first_point = max(0, self.find_preceding_point(first_packet) - SEEK_UNDERSHOOT_KEYFRAMES)
        selection = slice(first_point, self.find_preceding_point(last_packet) + 1)
        timestamps = None if self.timestamps is None else self.timestamps[selection]
        return SeekPoints(self.packet_indices[selection], self.byte_offsets[selection], timestamps)


@dataclass(frozen=True, eq=False)
class FileTimeline(Timeline):
    """The timeline of a video file, with what is needed to decode each frame. Packets are indexed in file order."""

    frame_packets: np.ndarray  # (n,) the packet that contains each frame
    start_packets: np.ndarray  # (n,) the keyframe packet at which decoding of each frame starts
    end_packets: np.ndarray  # (n,) the last packet that decoding of each frame needs
    first_keyframe_packet: int
    seek_points: SeekPoints
    needs_probe: bool  # the header alone is not enough to configure the decoder
    reorder_depth: int  # the number of frames that the decoder buffers to output them in display order
    can_skip_unreferenced: bool  # frames flagged as non-reference need not be decoded
    is_transposed: bool  # making a frame upright first swaps its axes
    axis_steps: tuple[int, int]  # the slice steps (1 or -1) for rows and columns that then make it upright

    def select_frames(self, indices: np.ndarray) -> Self:
        start_packets = self.start_packets[indices]
        first_packet = start_packets.min(initial=self.start_packets[-1])
        last_packet = start_packets.max(initial=0)
        return replace(
            super().select_frames(indices),
            frame_packets=self.frame_packets[indices],
            start_packets=start_packets,
            end_packets=self.end_packets[indices],
            seek_points=self.seek_points.select_range(first_packet, last_packet),
        )
