"""A run's folder: every finished piece of work, one JSON line each, never rewritten."""

import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from coda_eval.replay import Json

VERSION = 1


class Journal:
    """Work that is done once. Each process appends to a file of its own, so shards need no lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places = {_key(record["id"]): place for record, place in _scan(folder)}
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()

    def get(self, identity: Json) -> Json | None:
        """The record of the work that `identity` describes, if it is done."""
        if (place := self._places.get(_key(identity))) is None:
            return None
        with place[0].open("rb") as file:
            file.seek(place[1])
            record: Json = json.loads(file.readline())
        return record

    def has(self, identity: Json) -> bool:
        return _key(identity) in self._places

    def once(self, identity: Json, work: Callable[[], Json]) -> Json:
        """The record of `work`, which runs only if there is none. It is on disk on return."""
        if (record := self.get(identity)) is not None:
            return record
        record = {"version": VERSION, "id": identity, **work(), "finished": time.time()}
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        with self._lock:
            if self._file is None:
                (self.folder / "journal").mkdir(parents=True, exist_ok=True)
                self._file = (self.folder / "journal" / f"{uuid.uuid4().hex}.jsonl").open("ab")
            place = Path(self._file.name), self._file.tell()
            self._file.write(line)
            self._file.flush()
            os.fsync(self._file.fileno())
            self._places[_key(identity)] = place
        return record

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()
                self._file = None


def read(*folders: Path) -> list[Json]:
    """The records in `folders`, without transcripts. Where a policy changed, the latest counts."""
    records: dict[str, Json] = {}
    for folder in folders:
        for record, _ in _scan(folder):
            record.pop("messages", None)
            key = _key(record["id"] | {"policy": None})
            if key not in records or records[key]["finished"] < record["finished"]:
                records[key] = record
    return list(records.values())


def write_whole(path: Path, text: str) -> None:
    """Replaces `path` in one step, so that a kill leaves the old text or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _key(identity: Json) -> str:
    return digest(json.dumps(identity, sort_keys=True))


def _scan(folder: Path) -> Iterator[tuple[Json, tuple[Path, int]]]:
    for path in sorted(folder.glob("journal/*.jsonl")):
        offset = 0
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    record = json.loads(line) if line.strip() else None
                except ValueError as error:
                    # A kill can tear the last line, whose work then runs again.
                    if not line.endswith(b"\n"):
                        break
                    raise ValueError(f"{path}:{number} is damaged: {error}") from None
                if record is not None:
                    if not isinstance(record, dict) or record.get("version") != VERSION:
                        raise ValueError(f"{path}:{number} is not a record of version {VERSION}")
                    yield record, (path, offset)
                offset += len(line)
