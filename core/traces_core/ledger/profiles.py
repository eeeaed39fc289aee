"""Reads and writes the table `profiles`, which has the directory of each agent CLI profile."""

import os
import sqlite3

from msgspec import Struct


class Profile(Struct, frozen=True):
    id: str  # the scope of its files: a digest of `real_directory`
    directory: str  # as the user named it
    real_directory: str
    modified_ns: int = 0  # of its root, which a move keeps; 0 if unknown


def save_profile(connection: sqlite3.Connection, profile: Profile) -> None:
    directories = map(os.fsencode, (profile.directory, profile.real_directory))
    sql = "REPLACE INTO profiles VALUES (?, ?, ?, ?)"
    connection.execute(sql, [profile.id, *directories, profile.modified_ns])


def delete_profile(connection: sqlite3.Connection, profile_id: str) -> None:
    connection.execute("DELETE FROM profiles WHERE id = ?", [profile_id])


def read_profiles(connection: sqlite3.Connection) -> dict[str, Profile]:
    """Return the profiles by id."""
    rows = connection.execute("SELECT * FROM profiles")
    return {
        profile_id: Profile(profile_id, os.fsdecode(directory), os.fsdecode(real), modified_ns)
        for profile_id, directory, real, modified_ns in rows
    }


def list_profile_directories(connection: sqlite3.Connection) -> list[str]:
    return [profile.directory for profile in read_profiles(connection).values()]
