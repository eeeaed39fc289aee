"""The files of the installed user service: their paths, their quoting and their command."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from traces_core.config import paths
from traces_core.fileio.files import read_small_file

SERVICE_UNIT = f"{paths.APP_NAME}.service"


def get_unit_directory(env: Mapping[str, str]) -> str:
    """Return systemd's user unit directory. systemd does not use the shell's XDG_CONFIG_HOME."""
    argv = ["systemctl", "--user", "show", "--property=UnitPath", "--value"]
    with suppress(OSError, subprocess.TimeoutExpired):
        unit_paths = os.fsdecode(subprocess.run(argv, capture_output=True, timeout=30).stdout)
        if match := re.match(r'("?)(/.*?/systemd/user)\.control', unit_paths):
            quote, directory = match.groups()
            return re.sub(r"\\(.)", r"\1", directory) if quote else directory
    return f"{paths.get_home_directory(env)}/.config/systemd/user"


def get_launch_agent_path(env: Mapping[str, str]) -> str:
    return f"{paths.get_home_directory(env)}/Library/LaunchAgents/{paths.APP_NAME}.plist"


def quote_unit_word(word: str, is_command: bool = False) -> str:
    """Quote `word`, which may contain any bytes, for a unit file.

    If `is_command` is true, also escape `$`, except in `"$0"` and `"$@"`, which a shell expands.
    """
    text = os.fsencode(word).decode(errors="surrogateescape")
    text = re.sub(r'[\\"]', r"\\\g<0>", text).replace("%", "%%")
    text = re.sub("[\0-\x1f\x7f\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 255:02x}", text)
    if is_command:
        text = re.sub(r"\$(?![0@]\\)", "$$", text)
    return f'"{text}"'


def _decode_unit_word(word: bytes) -> str:
    def decode_escape(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[0][1:]

    return os.fsdecode(re.sub(rb"\\x(\w\w)|\\.|%%|\$\$", decode_escape, word))


def _parse_program_arguments(plist_data: bytes) -> list[str]:
    import plistlib

    try:
        return msgspec.convert(plistlib.loads(plist_data).get("ProgramArguments", []), list[str])
    except Exception:  # plistlib raises several types, such as ExpatError
        raise ValueError("not a valid launch agent") from None


def read_service_command(env: Mapping[str, str]) -> list[str] | None:
    """Return the service's argv, or None unless it is installed and enabled.

    Raise OSError or ValueError if its file is unreadable or invalid.
    """
    if sys.platform == "darwin":
        plist_data = read_small_file(get_launch_agent_path(env), limit_mib=1)
        return None if plist_data is None else _parse_program_arguments(plist_data)
    unit = read_small_file(
        f"{get_unit_directory(env)}/default.target.wants/{SERVICE_UNIT}", limit_mib=1
    )
    if unit is None:
        return None
    command_line = b" ".join(re.findall(rb"^ExecStart=(.*)", unit, re.MULTILINE))
    words = re.findall(rb'"((?:[^"\\]|\\.)*)"|(\S+)', command_line)
    return [_decode_unit_word(quoted or unquoted) for quoted, unquoted in words]
