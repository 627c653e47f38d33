"""A SQLite index of the cache's contents, so that planning does not have to open any record.

Records missing from the index are read and added on demand, so the database can be deleted between commands.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cache.store import CacheNamespace, RecordStore

INDEX_FILE_NAME = "index.sqlite"
VIDEO_KEYS_TOPIC = "video-keys"  # maps a video's name to the key of its records
SECONDS_TOPIC = "seconds"  # maps a video's key to its duration
JSON_VALUES_TOPIC = "notes"
LOCK_TIMEOUT_SECONDS = 120


def to_bitmask(positions: Iterable[int]) -> int:
    """Return an integer in which bit `p` is set for each `p` in `positions`."""
    return sum(1 << position for position in set(positions))


def escape_surrogates(text: str) -> str:
    """Return `text` with lone surrogates backslash-escaped. File names can contain them, and SQLite rejects them."""
    return text.encode(errors="backslashreplace").decode()


class CacheIndex:
    """A key-value store of strings, grouped by topic. Only a command's main process uses it, never a worker.

    Each namespace is a topic, which maps a record's key to the hexadecimal bitmask of its positions.
    If `writable` is False, or the cache is read-only or does not exist yet, changes go to an in-memory copy.
    """

    def __init__(self, store: RecordStore, writable: bool = True) -> None:
        self.store = store
        self._masks_by_topic: dict[str, dict[str, int]] = {}
        path = store.root / INDEX_FILE_NAME
        self.is_writable = (
            writable and os.access(store.root, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))
        )
        if self.is_writable:
            self.database = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)
        else:
            self.database = sqlite3.connect(":memory:")
            if path.exists():
                sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS).backup(self.database)
        self.database.execute(
            "CREATE TABLE IF NOT EXISTS facts (topic, key, value, PRIMARY KEY (topic, key)) WITHOUT ROWID"
        )

    def get_entries(self, topic: str) -> dict[str, str]:
        return dict(self.database.execute("SELECT key, value FROM facts WHERE topic = ?", [topic]))

    def get_value(self, topic: str, key: str) -> str:
        """Return the value of `key` in `topic`, or an empty string if there is none."""
        row = self.database.execute("SELECT value FROM facts WHERE topic = ? AND key = ?", [topic, key]).fetchone()
        return row[0] if row else ""

    def put_entries(self, entries_by_topic: Mapping[str, Mapping[str, str]]) -> None:
        """Insert or replace the entries, in one transaction."""
        rows = [
            (topic, key, escape_surrogates(value))
            for topic, entries in entries_by_topic.items()
            for key, value in entries.items()
        ]
        self._execute_write("REPLACE INTO facts VALUES (?, ?, ?)", rows)

    def delete_entries(self, topic: str, keys: Iterable[str]) -> None:
        self._execute_write("DELETE FROM facts WHERE topic = ? AND key = ?", [(topic, key) for key in keys])

    def get_json_value(self, key: str) -> Any:
        """Return the value that `put_json_value` stored under `key`, or None."""
        return json.loads(self.get_value(JSON_VALUES_TOPIC, key) or "null")

    def put_json_value(self, key: str, value: Any) -> None:
        self.put_entries({JSON_VALUES_TOPIC: {key: json.dumps(value)}})

    def put_cached_positions(self, positions_by_record: Mapping[tuple[CacheNamespace, str], Iterable[int]]) -> None:
        """Store the positions that each record contains. A record is identified by (namespace, key)."""
        entries_by_topic: dict[str, dict[str, str]] = {}
        for (namespace, key), positions in positions_by_record.items():
            topic = str(namespace)
            hex_mask = f"{to_bitmask(positions):x}"
            if self.get_value(topic, key) != hex_mask:  # so that a fully cached run writes nothing
                entries_by_topic.setdefault(topic, {})[key] = hex_mask
        self.put_entries(entries_by_topic)

    def get_position_masks(self, namespace: CacheNamespace) -> dict[str, int]:
        """Return the bitmask of the positions in each record of `namespace` that is on disk, by key.

        The result is memoized until this object next writes to the namespace's topic.
        """
        topic = str(namespace)
        if topic not in self._masks_by_topic:
            self._masks_by_topic[topic] = self._sync_namespace(namespace)
        return self._masks_by_topic[topic]

    def _execute_write(self, statement: str, rows: Sequence[tuple[str, ...]]) -> None:
        """Execute `statement` for all `rows` in one transaction. The first column of each row is its topic."""
        for topic in {row[0] for row in rows}:
            self._masks_by_topic.pop(topic, None)
        if rows:
            with self.database:
                self.database.executemany(statement, rows)

    def _sync_namespace(self, namespace: CacheNamespace) -> dict[str, int]:
        """Update the entries of `namespace` to match the records on disk, and return their bitmasks by key."""
        topic = str(namespace)
        indexed_masks = self.get_entries(topic)
        keys_on_disk = self.store.list_keys(namespace)
        self.delete_entries(topic, indexed_masks.keys() - keys_on_disk)
        new_masks = {}
        keys_by_name = {}
        for key in keys_on_disk - indexed_masks.keys():
            if record := self.store.read_record(namespace, key):
                new_masks[key] = f"{to_bitmask(record.positions):x}"
                if "name" in record.metadata:
                    keys_by_name[record.metadata["name"]] = key
        if keys_by_name:
            new_names = keys_by_name.keys() - self.get_entries(VIDEO_KEYS_TOPIC).keys()
            keys_by_name = {name: keys_by_name[name] for name in new_names}
        self.put_entries({topic: new_masks, VIDEO_KEYS_TOPIC: keys_by_name})
        return {key: int(mask, 16) for key, mask in (indexed_masks | new_masks).items() if key in keys_on_disk}
