"""Unpacks the home directory that release 0.2.0 left. `generate_format_1.py` describes it.

This module imports nothing from the product, so it keeps working when the ledger format changes.
"""

import hashlib
import json
import lzma
import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec

ARCHIVE = Path(__file__).with_name("v1") / "installation/home.tar.xz"
ANSWERS = ARCHIVE.with_name("answers.json.xz")
ORIGINAL_HOME = "/tmp/format-1"
CALL_PATH_INDEX = 7
PROFILES = ("claude", "claude-work")
ERASED_WORD = "quetzalcoatl"
BACKUP_DIRECTORY = "before-forget"  # in the home directory: both exports and the recorder's file
CONFIG_WITHOUT_EXCLUDE = 'host = "here"\n[notify]\ndesktop = false\n'
CONFIG = f'{CONFIG_WITHOUT_EXCLUDE}[transcripts]\nexclude = ["/proj/excluded"]\n'


def hash_directory_path(path):
    """Return the digest of `path` that 0.2.0 puts in the names of ledger and state files."""
    return hashlib.blake2s(bytes(Path(path)), digest_size=4).hexdigest()


def relocate_ledger(ledger_path, home):
    """Point the ledger's source paths at `home`, so that its files do not count as new ones."""

    def relocate_path(path):
        return path.replace(f"{ORIGINAL_HOME}/".encode(), bytes(home) + b"/", 1)

    def relocate_calls(body):
        records = msgspec.msgpack.decode(body)
        for record in (record for record in records if record[0] == "Call"):
            record[CALL_PATH_INDEX] = os.fsdecode(relocate_path(record[CALL_PATH_INDEX].encode()))
        return msgspec.msgpack.encode(records)

    with closing(sqlite3.connect(ledger_path)) as connection, connection:
        connection.create_function("relocate_path", 1, relocate_path)
        connection.execute("UPDATE files SET path = relocate_path(path)")
        connection.create_function("relocate_calls", 1, relocate_calls)
        connection.execute("UPDATE observations SET body = relocate_calls(body)")
        metadata = msgspec.msgpack.decode(*connection.execute("SELECT body FROM marks").fetchone())
        metadata["learning_dir"] = relocate_path(metadata["learning_dir"])
        connection.execute("UPDATE marks SET body = ?", [msgspec.msgpack.encode(metadata)])


def unpack_home(sandbox):
    """Unpack the fixture into `sandbox`, and return the answers that 0.2.0 gave.

    No product code runs, so the ledgers are still in format 1 afterwards.
    """
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(sandbox.home, filter="data")
    for name in (*PROFILES, "learning"):
        old_digest = hash_directory_path(f"{ORIGINAL_HOME}/{name}")
        new_digest = hash_directory_path(sandbox.home / name)
        for path in [*sandbox.data.glob(f"*{old_digest}*"), *sandbox.state.glob(f"*{old_digest}*")]:
            path.rename(path.with_name(path.name.replace(old_digest, new_digest)))
    for path in sandbox.data.glob("ledger-*.db"):
        relocate_ledger(path, sandbox.home)
    for path in sandbox.state.glob("alerts-*.json"):
        path.write_text(path.read_text().replace(ORIGINAL_HOME, str(sandbox.home)))
    return json.loads(lzma.decompress(ANSWERS.read_bytes()))


def list_dispatches(sandbox, profile=PROFILES[0]):
    """Return every dispatch and skill use that `list` prints for `profile`."""
    environment = {"CLAUDE_CONFIG_DIR": str(sandbox.home / profile)}
    return [
        dispatch
        for flags in ([], ["--kind", "skill"])
        for dispatch in sandbox.query_json("list", "--limit", "0", *flags, env=environment)[
            "dispatches"
        ]
    ]
