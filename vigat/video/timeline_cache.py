"""An in-memory cache of timelines, shared by all decoder pools of a process."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from vigat.video.timeline import Timeline

MAX_CHEAP_TIMELINES = 256
MAX_DECODED_FRAMES = 10_000_000  # in total, over the timelines that took a full decode: about 240 MB


class TimelineCache:
    """Two LRU caches, so that timelines which took a full decode are not evicted by those which did not."""

    def __init__(self) -> None:
        self._cheap_timelines = OrderedDict[Hashable, Timeline]()
        self._decoded_timelines = OrderedDict[Hashable, Timeline]()
        self._decoded_frame_count = 0
        self._lock = threading.Lock()
        self._key_locks = WeakValueDictionary[Hashable, threading.Lock]()

    def get_timeline(self, key: Hashable, read_timeline: Callable[[], Timeline]) -> Timeline:
        """Return the cached timeline of `key`, or read it. Concurrent calls for one key share one read."""
        with self._lock:
            key_lock = self._key_locks.setdefault(key, threading.Lock())
        with key_lock:
            with self._lock:
                for entries in (self._cheap_timelines, self._decoded_timelines):
                    if key in entries:
                        entries.move_to_end(key)
                        return entries[key]
            timeline = read_timeline()
            with self._lock:
                self._insert_timeline(key, timeline)
            return timeline

    def _insert_timeline(self, key: Hashable, timeline: Timeline) -> None:
        if timeline.took_full_decode:
            self._decoded_timelines[key] = timeline
            self._decoded_frame_count += len(timeline.times)
        else:
            self._cheap_timelines[key] = timeline
        while len(self._cheap_timelines) > MAX_CHEAP_TIMELINES:
            self._cheap_timelines.popitem(last=False)
        while self._decoded_frame_count > MAX_DECODED_FRAMES:
            _, evicted_timeline = self._decoded_timelines.popitem(last=False)
            self._decoded_frame_count -= len(evicted_timeline.times)


SHARED_TIMELINES = TimelineCache()
