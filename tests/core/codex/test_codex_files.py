"""What happens when a Codex rollout grows, moves, is damaged or is deleted."""

import os
from importlib import import_module

import pytest

from examples.codex_rollout import RolloutBuilder
from examples.sandbox import wait_until
from traces_core.fileio.archives import ZSTD_MODULE
from traces_core.sources.codex import schema


@pytest.fixture
def threads(create_thread):
    """A root thread and its completed subagent."""
    thread = create_thread()
    child = thread.spawn_agent(message="Weigh the persimmon")
    child.start_turn("Weigh the persimmon")
    child.add_usage()
    child.end_turn("It is a quince.")
    thread.receive_state(child, {"completed": "It is a quince."})
    return thread, child


def get_dispatch(sandbox, **options):
    (dispatch,) = sandbox.query_json("list", **options)["dispatches"]
    return dispatch


def find_excerpts(sandbox):
    words = ("kumquat", "persimmon", "quince")
    return [word for word in words if sandbox.find_files_containing(word)]


def archive_rollout(path):
    directory = path.parents[4] / "archived_sessions"
    directory.mkdir(exist_ok=True)
    return path.rename(directory / path.name)


def compress_rollout(path):
    compressed_path = path.with_name(f"{path.name}.zst")
    compressed_path.write_bytes(import_module(ZSTD_MODULE).compress(path.read_bytes()))
    path.unlink()
    return compressed_path


@pytest.mark.parametrize("move_rollout", [archive_rollout, compress_rollout])
def test_move_changes_only_path(sandbox, threads, move_rollout):
    sandbox.start_daemon()
    expected = get_dispatch(sandbox)
    expected["transcript"]["file"], _ = (str(move_rollout(each.path)) for each in threads)
    assert get_dispatch(sandbox) == expected


def test_compressed_rollout_above_limit_costs_only_itself(sandbox, threads, monkeypatch):
    monkeypatch.setattr(schema, "MAX_DECOMPRESSED_MIB", 1)
    _, child = threads
    child.add_message("x" * (1 << 20))
    # `check` would read a file with a recent modification time again, without the lower limit.
    os.utime(compress_rollout(child.path), (0, 0))
    (dispatch,) = sandbox.list_dispatches()
    assert (dispatch.result, dispatch.execution.tokens) == ("clean", None)
    assert "limit of 1 MiB" in str(sandbox.query_json("check")["unread"])


def test_truncated_archive_is_named_by_check(sandbox, threads):
    path = compress_rollout(threads[1].path)
    path.write_bytes(path.read_bytes()[:-20])
    assert get_dispatch(sandbox)["result"] == "clean"
    assert path.name in str(sandbox.query_json("check")["unread"])


def test_deleted_session_is_kept_without_excerpts(sandbox, threads):
    execution = get_dispatch(sandbox)["execution"]
    assert len(find_excerpts(sandbox)) == 3
    for thread in threads:
        thread.path.unlink()
    assert get_dispatch(sandbox)["execution"] == execution
    assert find_excerpts(sandbox) == []


def test_excluded_project_is_not_stored(sandbox, threads):
    sandbox.write_config('[transcripts]\nexclude = ["/proj/shop"]')
    assert sandbox.query_json("list")["total"] == 0
    assert find_excerpts(sandbox) == []


def test_turn_in_excluded_directory_is_not_stored(sandbox, create_thread):
    sandbox.write_config('[transcripts]\nexclude = ["/private"]')
    thread = create_thread("Public")
    thread.start_turn("Secret kumquat", cwd="/private")
    thread.call_tool("spawn_agent", message="Secret persimmon")
    thread.start_turn()
    thread.spawn_agent("public")
    assert get_dispatch(sandbox)["task"] == "public"
    assert find_excerpts(sandbox) == []


def test_forgotten_session_is_not_read_again(sandbox, threads):
    assert sandbox.query_json("forget", "--session", threads[0].id, "--yes")["dispatches"] == 1
    assert sandbox.query_json("rebuild")["dispatches"] == 0
    assert find_excerpts(sandbox) == []


def test_token_is_masked(sandbox, create_thread):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    child = create_thread(f"Log in with {token}").spawn_agent(message=f"Use {token}")
    child.start_turn(f"Use {token}")
    child.end_turn(f"Used {token}")
    assert get_dispatch(sandbox)["asked"].startswith("Log in with")
    assert sandbox.find_files_containing(token) == []


def test_daemon_reports_append(sandbox, create_thread):
    thread = create_thread()
    sandbox.start_daemon()
    child = thread.spawn_agent("profile")
    child.start_turn()
    list_changes = sandbox.start_watch()
    assert list_changes("ended") == []
    child.end_turn("Done")
    wait_until(lambda: list_changes("ended"))
    dispatch = get_dispatch(sandbox)
    assert (dispatch["result"], dispatch["asked"]) == ("clean", "Speed up the kumquat import")
    assert len(list_changes("dispatch")) == 1


def test_reading_line_by_line_equals_reading_at_once(sandbox, threads):
    contents = {thread.path: thread.path.read_bytes() for thread in threads}
    for path in contents:
        path.write_bytes(b"")
    for path, data in contents.items():
        for line in data.splitlines(keepends=True):
            with path.open("ab") as file:
                file.write(line)
            dispatches = sandbox.list_dispatches()
    sandbox.query_json("rebuild")
    assert len(dispatches) == 1
    assert sandbox.list_dispatches() == dispatches


def test_bad_line_is_skipped_and_padding_is_ignored(sandbox, threads):
    expected, (_, child) = get_dispatch(sandbox), threads
    first, *rest = child.path.read_bytes().splitlines()
    child.path.write_bytes(b"\r\n".join([b"\xef\xbb\xbf" + first, b"", b"{bad", *rest]))
    assert get_dispatch(sandbox) == expected
    (fault,) = sandbox.query_json("check")["transcript_faults"]
    assert (fault["file"], fault["line"], fault["count"]) == (str(child.path), 3, 1)


def test_codex_home_selects_profile(sandbox, threads):
    other_home = sandbox.home / "other"
    RolloutBuilder(other_home, threads[0].ts).spawn_agent("elsewhere")
    assert get_dispatch(sandbox, env={"CODEX_HOME": str(other_home)})["task"] == "elsewhere"
    assert get_dispatch(sandbox)["task"] == "Weigh the persimmon"


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        (b"\n", b"\r"),
        (b'"assistant"', b'"model"'),
        (b'"message"', b'"Message"'),
        (b'tokens":1000', b'tokens":null'),
    ],
)
def test_unreadable_value_is_named_by_check(sandbox, threads, original, replacement):
    path = threads[1].path
    path.write_bytes(path.read_bytes().replace(original, replacement))
    assert get_dispatch(sandbox)["result"] == "clean"
    assert sandbox.query_json("check")["transcript_faults"][0]["file"] == str(path)
