"""The SQLite file and the lock on its directory. Every call blocks, and runs on the store's thread."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from zlib import crc32

import filelock
import orjson

from jmsframework.broker.entry import ID_BITS, ID_MASK, expiry_key
from jmsframework.broker.limits import MIB
from jmsframework.broker.store.records import Changes, Loaded, Recovered, StoredLog
from jmsframework.model.errors import StoreError
from jmsframework.transport.claim import StoreInUseError, cannot_open

APPLICATION_ID = int.from_bytes(b"JMSF")
FORMAT_VERSION = 1

# Bodies have a table of their own, so that a start reads none and a redelivery rewrites none.
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE backlogs (id INTEGER PRIMARY KEY, definition TEXT NOT NULL);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    backlog INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    expiration INTEGER NOT NULL,
    producer INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    redeliveries INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE frames (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, frame BLOB NOT NULL);
COMMIT;
"""
# The ids of the latest consumed messages. A sender that lost its confirmation with the serving process sends again,
# perhaps after the message was consumed. A trigger, since each statement makes this thread wait for the GIL.
_CONSUMED_SENDS = 10_000
_REMEMBER_CONSUMED = f"""
CREATE TEMP TRIGGER remember_consumed AFTER DELETE ON entries BEGIN
    INSERT INTO consumed (backlog, producer, sequence) VALUES (old.backlog, old.producer, old.sequence);
    DELETE FROM consumed WHERE id = last_insert_rowid() - {_CONSUMED_SENDS};
END
"""
_CONSUMED = (
    "CREATE TABLE IF NOT EXISTS consumed (id INTEGER PRIMARY KEY, backlog INTEGER, producer INTEGER, sequence INTEGER)"
)
_ROWS_PER_INSERT = 100
_PAGE_BYTES = 4 * MIB
_RECENT_SENDS = 50_000
# Reading a larger file from end to end would delay the start. Its bodies are checked as they are delivered.
_WHOLE_CHECK_BYTES = 128 * MIB
_NOT_DAMAGE = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY}

# The files that SQLite has locked for this process, or for the one that it was forked from.
_locked_by_sqlite: set[Path] = set()


class Database:
    def __init__(self, directory: Path, descriptors: set[int]) -> None:
        """`descriptors` names the files that a forked child must let go of."""
        self._directory = directory
        self._path = directory / "messages.db"
        self._descriptors = descriptors
        self._cleanup = ExitStack()
        self._sql: sqlite3.Connection

    def open(self) -> Recovered:
        try:
            with ExitStack() as cleanup:
                cleanup.enter_context(self._locked())
                # SQLite deletes its log when it closes cleanly.
                crashed = Path(f"{self._path}-wal").exists()
                uri = f"{self._path.as_uri()}?"
                if is_inherited := self._path in _locked_by_sqlite:
                    # In a forked child, SQLite believes for ever that the parent's connection holds its lock.
                    uri += "vfs=unix-none&"
                else:
                    _locked_by_sqlite.add(self._path)
                    cleanup.callback(_locked_by_sqlite.discard, self._path)
                recovered = self._inspect(uri, crashed, is_inherited) if self._path.exists() else None
                self._sql = cleanup.enter_context(closing(sqlite3.connect(uri, uri=True, isolation_level=None)))
                self._sql.executescript(
                    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    f"PRAGMA fullfsync = ON; PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = {16 * MIB};"
                )
                if recovered is None:
                    self._sql.executescript(_SCHEMA)
                with suppress(sqlite3.OperationalError):  # on a full disk, consumers must still be able to make room
                    self._sql.executescript(f"{_CONSUMED}; PRAGMA temp_store = MEMORY; {_REMEMBER_CONSUMED}")
                self._cleanup = cleanup.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise cannot_open(self._directory, error) from None
        return recovered or Recovered()

    def close(self) -> None:
        self._cleanup.close()

    def write(self, changes: Changes) -> None:
        try:
            with self._sql:
                self._sql.execute("BEGIN")
                self._apply(changes)
        except sqlite3.Error as error:
            raise StoreError(
                f"The broker cannot write to its store: {error}. Free some space on the disk of its data directory."
            ) from None

    def read(self, keys: list[int]) -> list[Loaded]:
        """The first of these messages, and as many of the others as fit a page."""
        query = """
            SELECT wanted.key, redeliveries, checksum, frame
            FROM json_each(?) AS wanted
            LEFT JOIN entries ON entries.id = wanted.value LEFT JOIN frames ON frames.id = wanted.value
        """
        page, size = [], 0
        try:
            with closing(self._sql.execute(query, (_json([key & ID_MASK for key in keys]),))) as rows:
                for position, redeliveries, checksum, frame in rows:
                    sound = isinstance(frame, bytes) and crc32(frame) == checksum
                    page.append(Loaded(keys[position], redeliveries, frame if sound else None))
                    size += len(frame) if sound else 0
                    if size >= _PAGE_BYTES:
                        break
        except sqlite3.Error as error:
            if _code_of(error) == sqlite3.SQLITE_CORRUPT:  # read singly, so that only the damaged message is skipped
                return self.read(keys[:1]) if len(keys) > 1 else [Loaded(keys[0], 0, None)]
            raise StoreError(f"The broker cannot read {self._path}: {error}. Check the disk.") from None
        return page

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._descriptors.add(descriptor)
        try:
            if not filelock.lock_descriptor(descriptor, blocking=False):
                raise StoreInUseError(
                    f"Another process is using {self._directory}. Without Unix sockets, share a broker by running "
                    "`jms broker` and setting spring.activemq.broker-url to tcp://127.0.0.1:61616."
                )
            ignore = self._directory / ".gitignore"
            if not ignore.exists():
                ignore.write_text("*\n")
            yield
        finally:
            self._descriptors.discard(descriptor)
            os.close(descriptor)

    def _inspect(self, uri: str, crashed: bool, is_inherited: bool) -> Recovered | None:
        """Check and read the file with no right to change it. None if it is still empty."""
        uri += "mode=ro" if crashed else "immutable=1"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as sql:
                if is_inherited:
                    sql.execute("PRAGMA locking_mode = EXCLUSIVE")  # the only way to read the log without locks
                application, version, tables = sql.execute(
                    "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
                ).fetchone()
                if not (application or version or tables):
                    return None
                if application != APPLICATION_ID:
                    raise self._refusal("is not a message store", "Move it away, or choose another data directory")
                if version > FORMAT_VERSION:
                    raise self._refusal(
                        f"has format {version}, and this version reads up to {FORMAT_VERSION}", "Upgrade jmsframework"
                    )
                whole = self._path.stat().st_size <= _WHOLE_CHECK_BYTES
                for scope in ["1"] if whole else ["backlogs", "entries"]:
                    (verdict,) = sql.execute(f"PRAGMA quick_check({scope})").fetchone()
                    if verdict != "ok":
                        raise self._damaged(verdict)
                return _recover(sql, crashed)
        except sqlite3.DatabaseError as error:
            if _code_of(error) in _NOT_DAMAGE:
                raise
            raise self._damaged(error) from None
        except (TypeError, ValueError):
            raise self._damaged("a column holds a value of the wrong type") from None
        finally:
            Path(f"{self._path}-shm").unlink(missing_ok=True)

    def _damaged(self, reason: object) -> StoreError:
        cause = " ".join(str(reason).split())
        return self._refusal(f"is damaged ({cause})", "Restore a backup, or move the directory away to start empty")

    def _refusal(self, problem: str, cure: str) -> StoreError:
        return StoreError(f"{self._path} {problem}. It was left untouched. {cure}.")

    def _apply(self, changes: Changes) -> None:
        # Few statements, each for many rows: after each statement, this thread must wait for the GIL.
        run = self._sql.execute
        for start in range(0, len(changes.added), _ROWS_PER_INSERT):
            rows = changes.added[start : start + _ROWS_PER_INSERT]
            self._insert("entries", "(?,?,?,?,?,?,0)", [row[:6] for row in rows])
            self._insert("frames", "(?,?,?)", [(row.id, crc32(row.frame), row.frame) for row in rows])
        for count in set(changes.redeliveries.values()):
            ids = _json([id_ for id_, value in changes.redeliveries.items() if value == count])
            run("UPDATE entries SET redeliveries = ? WHERE id IN (SELECT value FROM json_each(?))", (count, ids))
        if changes.removed:
            ids = _json(changes.removed)
            run("DELETE FROM entries WHERE id IN (SELECT value FROM json_each(?))", (ids,))
            run("DELETE FROM frames WHERE id IN (SELECT value FROM json_each(?))", (ids,))
        for backlog, definition in changes.definitions.items():
            self._define(backlog, definition)

    def _insert(self, table: str, placeholders: str, rows: Sequence[Sequence[object]]) -> None:
        values = ",".join([placeholders] * len(rows))
        self._sql.execute(f"INSERT INTO {table} VALUES {values}", list(chain.from_iterable(rows)))

    def _define(self, backlog: int, definition: str | None) -> None:
        run = self._sql.execute
        if definition is not None:
            run("INSERT OR REPLACE INTO backlogs VALUES (?, ?)", (backlog, definition))
        else:
            run("DELETE FROM frames WHERE id IN (SELECT id FROM entries WHERE backlog = ?)", (backlog,))
            run("DELETE FROM entries WHERE backlog = ?", (backlog,))
            run("DELETE FROM backlogs WHERE id = ?", (backlog,))


def _recover(sql: sqlite3.Connection, crashed: bool) -> Recovered:
    recovered = Recovered(definitions=dict(sql.execute("SELECT id, definition FROM backlogs")), crashed=crashed)
    for id_, backlog, rank, expiration in sql.execute("SELECT id, backlog, rank, expiration FROM entries"):
        stored = recovered.logs.get(backlog) or recovered.logs.setdefault(backlog, StoredLog())
        key = rank << ID_BITS | id_
        stored.keys.append(key)
        if expiration:
            stored.expiring.append(expiry_key(expiration, key))
    (recovered.highest_id,) = sql.execute("SELECT coalesce(max(id), 0) FROM entries").fetchone()
    newest = sql.execute("SELECT backlog, producer, sequence FROM entries ORDER BY id DESC LIMIT ?", (_RECENT_SENDS,))
    recovered.recent_sends = newest.fetchall()[::-1]
    if sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'consumed'").fetchone():
        recovered.recent_sends[:0] = sql.execute("SELECT backlog, producer, sequence FROM consumed ORDER BY id")
    return recovered


def _code_of(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _json(numbers: list[int]) -> str:
    return orjson.dumps(numbers).decode()
