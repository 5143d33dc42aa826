"""Opens a run's database, and brings one of an earlier format up to date.

A migration is one transaction, so a kill leaves the old format whole. The home's other databases have not changed.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgpack

from fanfold.errors import BusyError, JournalError
from fanfold.journal import schema
from fanfold.journal.folder import RunFolder
from fanfold.journal.records import Part, State
from fanfold.values import OutputType

_TASK_OUTPUTS: dict[OutputType, set[str]] = {
    "reply": {"status", "headers", "text", "json"},
    "command": {"stdout", "stderr", "exit_code", "files"},
    "completion": {"text", "json", "usage"},
}
_FALSE = "x'c2'"
# Format 1 told the kinds of record apart by the last characters of their paths.
_PARTS = f"""CASE
    WHEN path GLOB '*[?]skip' THEN {Part.SKIP}
    WHEN path GLOB '*[?]success' THEN {Part.VERDICT}
    WHEN path GLOB '*[?]' THEN {Part.CONDITION}
    WHEN path GLOB '*]!' THEN {Part.UNTIL}
    WHEN path GLOB '*!' THEN {Part.TIMEOUT}
    WHEN path GLOB '*#' THEN {Part.ATTEMPT}
    WHEN path GLOB '*^' THEN {Part.LOCK}
    WHEN path = '>' OR path GLOB '*.>' THEN {Part.OUTPUTS}
    WHEN path GLOB '*<' THEN {Part.SAVE_PATH}
    WHEN path GLOB '*>' AND path NOT GLOB '*<*>' THEN {Part.SAVED}
    WHEN opens_fanout(value) THEN {Part.FANOUT}
    ELSE {Part.OUTPUT} END"""
_SUFFIX = f"""CASE part
    WHEN {Part.OUTPUT} THEN 0 WHEN {Part.FANOUT} THEN 0 WHEN {Part.SKIP} THEN 5 WHEN {Part.VERDICT} THEN 8 ELSE 1 END"""


def open_to_write(path: Path) -> sqlite3.Connection:
    """For the holder of the run's lock."""
    db = schema.connect(path, schema.RUN)
    _upgrade(db, path)
    return db


def open_to_read(path: Path) -> sqlite3.Connection:
    if _version(db := schema.connect(path)) != 1:
        return db
    with closing(db):
        with suppress(BusyError, JournalError), RunFolder(path.parent).locked(), closing(open_to_write(path)):
            return schema.connect(path)
        # The earlier release is still running it, or the home cannot be written.
        with schema.guarded(path):
            db.backup(copy := sqlite3.connect("", isolation_level=None, check_same_thread=False))
    _upgrade(copy, path)
    return copy


def result_type_of_format_1(result: Any) -> OutputType:
    """That format stored no type, so its first result must tell: it has the very fields of a task's output."""
    fields = result.keys() - {"stdout_bytes", "body_bytes", "url", "file"} if isinstance(result, dict) else None
    return next((type for type, usual in _TASK_OUTPUTS.items() if fields == usual), "value")


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    with schema.guarded(path):
        if _version(db) == 1:
            with db:
                db.execute("BEGIN IMMEDIATE")
                _checkpoints_from_steps(db)
                _totals_into_tallies(db)
                _metadata_from_facts(db)
                db.execute("PRAGMA user_version = 2")


def _checkpoints_from_steps(db: sqlite3.Connection) -> None:
    for statement in schema.CHECKPOINTS.split(";"):
        db.execute(statement)
    addresses = {id: _unpack(shape)["address"] for id, shape in db.execute("SELECT id, shape FROM fanouts")}

    def opened(value: bytes) -> int | None:
        found = _unpack(value) if value.startswith(b"\x81\xa6fanout") else None
        return found["fanout"] if found and type(found["fanout"]) is int and found["fanout"] in addresses else None

    db.create_function("opens_fanout", 1, opened)
    db.create_function("packed", 1, msgpack.packb)
    db.execute(f"""
        INSERT INTO checkpoints
        SELECT item, substr(path, 1, length(path) - {_SUFFIX}), part, state, round, digest, 0, 0,
            iif(part = {Part.FANOUT}, packed(opens_fanout(value)), value)
        FROM (SELECT rowid AS place, *, {_PARTS} AS part FROM steps) ORDER BY place""")
    db.execute("DROP TABLE steps")


def _totals_into_tallies(db: sqlite3.Connection) -> None:
    last = 0
    while rows := db.execute(
        "SELECT id, shape, tally FROM fanouts WHERE id > ? ORDER BY id LIMIT 1000", [last]
    ).fetchall():
        for last, packed_shape, packed_tally in rows:
            shape, tally = _unpack(packed_shape), _unpack(packed_tally)
            tally |= {"total": shape.pop("total"), "revision": tally.pop("round"), "closed": True}
            tally["good_before"] = _good_before(tally)
            shape["identity"] = shape["address"]
            db.execute("UPDATE fanouts SET shape = ?, tally = ? WHERE id = ?", (_pack(shape), _pack(tally), last))
            for place, cause in enumerate(tally["causes"]):
                if cause["kind"] == "succeeds_when":  # format 1 did not always store that verdict
                    db.execute(
                        f"""INSERT OR IGNORE INTO checkpoints
                        SELECT key, '', {Part.VERDICT}, {State.SUCCESS}, ?, 0, 0, 0, {_FALSE}
                        FROM items WHERE state >= 4 AND key >> 32 = ? AND cause = ?""",
                        (_fact(db, "last_round"), last, place),
                    )


def _good_before(tally: dict[str, Any]) -> int | None:
    """Format 1 counted them when a retry began, and compared when that retry ended."""
    good = sum(tally["counts"][: State.FAILED])
    if tally["revision"] < tally["considered"]:
        return int(tally["good_before"])
    return good if sum(tally["counts"]) == tally["total"] else None


def _metadata_from_facts(db: sqlite3.Connection) -> None:
    definition = _fact(db, "definition")
    if definition and (document := definition.pop("document", None)):
        definition["job"] = _job_of(document)
    changed = {
        "definition": definition,
        "project": definition and dict.fromkeys(("folder", "first"), definition["folder"]),
        "migrated": True,
    }
    db.executemany("REPLACE INTO facts VALUES (?, ?)", [(name, _pack(value)) for name, value in changed.items()])
    db.execute("ALTER TABLE facts RENAME TO metadata")


def _job_of(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a job without a file as a workflow, with its paths escaped as templates."""
    options = dict(document["steps"][0])
    del options["id"]
    source, (step,) = _unescaped(options.pop("each")), options.pop("steps")
    staged = "{{ inputs.items }}"
    source = {} if source == staged else {key: value for key, value in source.items() if value != staged}
    for key in options.keys() & {"save"}:
        options[key] = _unescaped(options[key])
    for key in step.keys() & {"python", "call"}:
        step[key] = _unescaped(step[key])
    name = None if document["id"] == "each" else document["id"]
    job = {"name": name, "description": document["description"], "source": source, "step": step, "options": options}
    return job | {"from_python": isinstance(step.get("python"), dict)}


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unescaped(member) for key, member in value.items()}
    return value.replace("{{ '{' | raw }}", "{") if isinstance(value, str) else value


def _fact(db: sqlite3.Connection, name: str) -> Any:
    return next((_unpack(value) for (value,) in db.execute("SELECT value FROM facts WHERE name = ?", [name])), None)


def _unpack(data: bytes) -> Any:
    """Files and references to secrets stay as they are packed."""
    return msgpack.unpackb(data, strict_map_key=False)


def _pack(value: Any) -> bytes:
    return bytes(msgpack.packb(value))
