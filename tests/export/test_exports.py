import gzip
import json
import shutil
import time
from itertools import permutations

import pytest

from benchmarks import synthetic
from tests.conftest import SandboxFixture
from tests.helpers import learning_db as db
from tests.helpers.exports import export_to_file, import_files, record_lines, write_all_sources
from tests.helpers.log_events import (
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
)
from tests.helpers.runs import write_run

KIND_FLAGS = ([], ["--kind", "skill"])


def list_all_dispatches(sandbox, *flags, host="alpha"):
    """Return every agent and skill dispatch, with `sources` cleared because import changes it."""
    dispatches = []
    for kind_flags in KIND_FLAGS:
        answer = sandbox.query_json(
            "list", "--limit", 0, *kind_flags, *flags, env={"TRACES_HOST": host}
        )
        dispatches += answer["dispatches"]
    return [dispatch | {"sources": None} for dispatch in dispatches]


def list_results(sandbox, *flags):
    return [
        (dispatch["host"], dispatch["agent"], dispatch["result"])
        for dispatch in sandbox.query_json("list", *flags)["dispatches"]
    ]


@pytest.mark.parametrize("age_seconds", [4000, 40_000_000])
def test_backup_restores_every_key_of_every_source(sandbox, remote_sandbox, age_seconds):
    write_all_sources(remote_sandbox, at=time.time() - age_seconds)
    import_files(sandbox, export_to_file(remote_sandbox, "--with-text"))
    assert len(list_all_dispatches(remote_sandbox)) == 10
    assert list_all_dispatches(sandbox, host="new") == list_all_dispatches(remote_sandbox)
    for argv in (["agents"], ["stats", "--by", "stack"], ["why", "idle"]):
        imported, original = (machine.query_json(*argv) for machine in (sandbox, remote_sandbox))
        assert all(
            imported[key] == original[key]
            for key in imported.keys() & {"agents", "groups", "chances"}
        )
    assert sandbox.query_json("why", "find", "invoice")["dispatch"]["agent"] == "Explore"
    assert sandbox.query_json("db", "evidence-recent")[0]["target"] == "invoice"
    with SandboxFixture.create_temporary() as third:
        import_files(third, export_to_file(sandbox, "--with-text", host="new"))
        assert list_all_dispatches(third) == list_all_dispatches(remote_sandbox)
        assert (
            third.query_json("db", "route-weights")
            == sandbox.query_json("db", "route-weights")
            != []
        )


def test_backup_of_captured_files_is_complete(sandbox, remote_sandbox, capture, shared_directory):
    shutil.copytree(shared_directory / "captures/transcripts/projects", sandbox.projects)
    import_files(remote_sandbox, export_to_file(sandbox, "--with-text"))
    assert len(list_all_dispatches(sandbox)) > 600
    assert list_all_dispatches(remote_sandbox, "--now", time.time()) == list_all_dispatches(sandbox)


def test_import_is_superseded_by_its_original_files(sandbox, remote_sandbox):
    write_all_sources(remote_sandbox)
    import_files(sandbox, export_to_file(remote_sandbox, "--with-text"))
    shutil.copytree(remote_sandbox.projects, sandbox.projects)
    assert sandbox.query_json("list")["total"] == remote_sandbox.query_json("list")["total"]
    assert sandbox.query_json("list", "--source", "transcript")["total"] == 3
    with SandboxFixture.create_temporary() as importer:
        import_files(importer, export_to_file(sandbox, host="new"), export_to_file(remote_sandbox))
        assert importer.query_json("list")["total"] == remote_sandbox.query_json("list")["total"]
    before = remote_sandbox.query_json("list")
    import_files(
        remote_sandbox,
        export_to_file(remote_sandbox),
        export_to_file(remote_sandbox, "--with-text", name="backup"),
    )
    assert remote_sandbox.query_json("list") == before


def test_import_without_text_gives_same_counts_in_every_command(sandbox, remote_sandbox):
    write_all_sources(remote_sandbox)
    sandbox.append_events(build_decision(-500, "mine:"))
    assert (
        import_files(sandbox, export_to_file(remote_sandbox))
        == "Imported 9 new dispatches from alpha.\n"
    )
    assert "The other 9 already exist" in import_files(sandbox, export_to_file(remote_sandbox))
    stats = sandbox.query_json("stats", "--by", "host", env={"TRACES_HOST": "me"})
    groups = {group["name"]: group for group in stats["groups"]}
    original_total = remote_sandbox.query_json("stats")["total"]
    assert groups["alpha"] | {"name": "all", "trend": original_total["trend"]} == original_total
    assert groups["me"]["dispatches"] == 1
    assert sandbox.query_json("list", "--host", "ALPHA")["total"] == 9
    for flags in (
        ["--concern", "model-mismatch"],
        ["--outcome", "failure"],
        ["--state", "pending"],
    ):
        assert (
            sandbox.query_json("list", "--host", "alpha", *flags)["total"]
            == remote_sandbox.query_json("list", *flags)["total"]
        )
    for dispatch in list_all_dispatches(sandbox, "--host", "alpha"):
        output = sandbox.run_command("why", "--id", dispatch["id"])
        assert (output.returncode, output.stderr) == (0, "")
    assert "Host     alpha" in sandbox.run_command("why", "explore").stdout
    for command in ("failures", "report", "agents", "stale", "runs", "timeline --session talked"):
        assert sandbox.run_command(*command.split(), "--json").returncode == 0, command
    assert (
        sandbox.query_json("why")["dispatch"]["agent"]
        == sandbox.query_json("timeline")["dispatches"][0]["agent"]
        == "mine"
    )


def test_import_keeps_newest_revision_and_host_name_in_any_order(remote_sandbox):
    first = build_decision(origin=time.time() - 100)
    db.execute_sql(remote_sandbox.database, db.SCHEMA)
    db.insert_rows(
        remote_sandbox.database, "evidence_route_decisions", db.build_decision_row(first)
    )
    remote_sandbox.append_events(build_decision(key="gone:", session="s0"))
    files = [export_to_file(remote_sandbox, "--with-text", name="0")]
    remote_sandbox.log.unlink()
    remote_sandbox.append_events(first)  # the log line gives the dispatch a new id
    files.append(export_to_file(remote_sandbox, name="1"))
    remote_sandbox.append_events(build_outcome(5, reason="rejection", origin=first["ts"]))
    files.append(export_to_file(remote_sandbox, host="renamed", name="2"))
    for order in permutations(files):
        with SandboxFixture.create_temporary() as importer:
            import_files(importer, *order[:2])
            import_files(importer, order[2], order[0])
            assert list_results(importer) == [
                ("renamed", "go", "failed"),
                ("renamed", "gone", "unknown"),
            ]
            assert importer.query_json("why")["dispatch"]["task"] == "Fix the importer"


def test_import_counts_recorded_dispatch_merged_into_transcript_once(sandbox, remote_sandbox):
    transcript = remote_sandbox.create_transcript()
    record_lines(
        remote_sandbox, {"type": "decision", "id": "toolu_1", "agent": "reviewer", "ts": T0}
    )
    early_export = export_to_file(remote_sandbox, name="early")
    transcript.write_assistant(
        {"type": "tool_use", "id": "toolu_1", "name": "Agent", "input": {"prompt": "x"}}
    )
    transcript.write_completion("toolu_1")
    import_files(sandbox, export_to_file(remote_sandbox), early_export)
    assert [result for *_, result in list_results(sandbox)] == ["clean"]


def test_import_keeps_equal_ids_from_two_hosts_distinct_and_accepts_verdicts(
    sandbox, remote_sandbox
):
    record_lines(remote_sandbox, {"type": "decision", "id": "job", "agent": "a"})
    with SandboxFixture.create_temporary() as third:
        record_lines(third, {"type": "decision", "id": "job", "agent": "b"})
        record_lines(third, {"type": "decision", "id": "only", "agent": "c"})
        import_files(sandbox, export_to_file(remote_sandbox), export_to_file(third, host="beta"))
    sandbox.run_command("record", "outcome", "only", "failure")
    assert "job@alpha or job@beta" in sandbox.run_command("why", "--id", "job").stderr
    sandbox.run_command("record", "outcome", "job@alpha", "success")
    record_lines(sandbox, {"type": "decision", "id": "job", "agent": "mine"})
    assert sandbox.query_json("why", "--id", "job")["dispatch"]["result"] == "unknown"
    assert sorted(list_results(sandbox, "--source", "import")) == [
        ("alpha", "a", "approved"),
        ("beta", "b", "unknown"),
        ("beta", "c", "failed"),
    ]
    sandbox.run_command("record", "outcome", "job@beta", "failure", "--reason", "planted")
    sandbox.run_command("forget", "--host", "beta", "--yes")
    assert sorted(result[1:] for result in list_results(sandbox)) == [
        ("a", "approved"),
        ("mine", "unknown"),
    ]
    assert sandbox.find_files_containing("planted") == []


def test_import_affects_no_alert_or_metric(sandbox, remote_sandbox):
    start = time.time() - 3000
    remote_sandbox.append_events(
        *build_event_series(30, build_legacy_decision, origin=start),
        *build_event_series(4, build_report, start=30, origin=start),
    )
    for index in range(4):
        remote_sandbox.append_events(build_decision(2000 + 60 * index, "bad:", origin=start))
        remote_sandbox.append_events(
            build_outcome(2010 + 60 * index, "bad:", reason="rejection", origin=start)
        )
    assert {"legacy-marker", "route-failing"} <= {
        alert["rule"] for alert in remote_sandbox.query_json("alerts")["alerts"]
    }
    sandbox.start_daemon()
    before = sandbox.run_command("metrics", "--no-daemon").stdout, sandbox.query_json("check")
    import_files(sandbox, export_to_file(remote_sandbox, "--with-text"))
    assert sandbox.query_json("list")["total"] == 34
    assert sandbox.query_json("alerts", "--all")["alerts"] == []
    assert sandbox.run_command("metrics", "--no-daemon").stdout == before[0]
    assert sandbox.query_json("check") == before[1] | {"dispatches": True, "notes": []}


def test_export_applies_filters_and_import_accepts_concatenated_files(sandbox, remote_sandbox):
    write_all_sources(remote_sandbox)
    parts = [
        export_to_file(remote_sandbox, "--agent", name, name=name).read_text()
        for name in ("go", "py", "nobody")
    ]
    text = "\ufeff" + "\n".join(parts).replace("\n", "\r\n\r\n").rstrip()
    assert sandbox.run_command("import", "-", input=text.encode()).returncode == 0
    assert [agent for _, agent, _ in list_results(sandbox)] == ["py", "go"]


def make_line_editor(line_number, **changes):
    """Return a function that applies `changes` to the JSON object on line `line_number`."""

    def edit_line(data):
        lines = data.splitlines(keepends=True)
        lines[line_number - 1] = (
            json.dumps(json.loads(lines[line_number - 1]) | changes).encode() + b"\n"
        )
        return b"".join(lines)

    return edit_line


@pytest.mark.parametrize(
    ("corrupt_export", "expected_error"),
    [
        (lambda data: data[: data.rindex(b'{"type":"end"')], "line 4: it is truncated"),
        (lambda data: data[: data.rindex(b'{"type":"end"') - 9], "line 4: it is truncated"),
        (lambda data: data[: data.rindex(b'{"type":"end"')] + data, "line 5: the export before"),
        (lambda data: data.replace(b'"lines":3', b'"lines":4'), "line 5: it should have 4"),
        (lambda data: data.replace(b'\n{"type":"disp', b"\nx", 1), "line 2: the line is not valid"),
        (make_line_editor(1, route_traces_export=3, type="other"), "line 1: it is from a newer"),
        (make_line_editor(3, result="great"), "line 3: Invalid enum value 'great' - at `$.result`"),
        (make_line_editor(3, ts=1e20), "line 3: Expected `float` <="),
        (
            make_line_editor(3, execution={"status": "error", "duration_ms": 10**30}),
            "line 3: a number",
        ),
        (
            make_line_editor(3, details={"ts": 1, "agent": "a", "skill": "", "reports": [3]}),
            "line 3: Expected",
        ),
        (
            make_line_editor(3, details={"x": json.loads("[" * 200 + "]" * 200)}),
            "line 3: the line is nested",
        ),
        (lambda data: b"", "line 1: it is empty"),
        (lambda data: data.partition(b"\n")[2], "line 1: it has no `traces-client export` header"),
        (gzip.compress, "line 1: it is compressed"),
        (lambda data: data.decode().encode("utf-16"), "line 1: it is UTF-16"),
    ],
)
def test_import_rejects_invalid_file_with_name_and_line_and_changes_nothing(
    sandbox, remote_sandbox, corrupt_export, expected_error
):
    remote_sandbox.append_events(*build_event_series(3))
    sandbox.append_events(build_decision(key="mine:"))
    before, valid_export = sandbox.query_json("list"), export_to_file(remote_sandbox)
    (sandbox.home / "bad.jsonl").write_bytes(corrupt_export(valid_export.read_bytes()))
    process = sandbox.run_command("import", valid_export, "bad.jsonl")
    assert (process.returncode, process.stdout) == (1, "")
    assert f"bad.jsonl, {expected_error}" in process.stderr
    assert sandbox.query_json("list") == before


def test_imported_text_is_escaped(sandbox, remote_sandbox):
    hostile_text = "\x1b[2J\u202e'); DROP TABLE fates; --"
    remote_sandbox.append_events(
        build_decision(key=f"{hostile_text}:", request_snippet=hostile_text)
    )
    import_files(sandbox, export_to_file(remote_sandbox, "--with-text", host=hostile_text))
    for command in ("why", "list", "stats --by host", "report"):
        output = sandbox.run_command(*command.split()).stdout
        assert "drop table" in output.lower()
        assert not {"\x1b", "\u202e"} & set(output)
    assert sandbox.query_json("list", "--host", hostile_text)["total"] == 1


@pytest.mark.parametrize("flags", [["--host", "alpha"], ["--before", "2030"]])
def test_forget_erases_imported_data_and_prevents_reimport(sandbox, remote_sandbox, flags):
    write_all_sources(remote_sandbox, "planted")
    backup = export_to_file(remote_sandbox, "--with-text")
    sandbox.append_events(build_decision(session="routed", origin=time.time() + 60))
    import_files(sandbox, backup)
    assert sandbox.find_files_containing("planted")
    assert sandbox.query_json("forget", *flags, "--yes")["dispatches"] == 10
    import_files(sandbox, backup)
    assert (sandbox.find_files_containing("planted"), sandbox.query_json("list")["total"]) == (
        [],
        1,
    )


def test_forget_by_project_and_session_prevents_reimport_on_both_machines(sandbox, remote_sandbox):
    write_all_sources(remote_sandbox, "planted")
    backup = export_to_file(remote_sandbox, "--with-text")
    import_files(sandbox, backup)
    for machine in (sandbox, remote_sandbox):
        for flags in (["--project", "planted"], ["--session", "routed"]):
            machine.run_command("forget", *flags, "--yes")
        import_files(machine, backup)
        assert machine.find_files_containing("planted") == []
        assert machine.query_json("list")["total"] == 0


def test_compare_gives_equal_rates_for_imported_dispatches(sandbox, remote_sandbox):
    remote_sandbox.append_events(*synthetic.generate_events(600, days=70))
    import_files(sandbox, export_to_file(remote_sandbox))
    now = time.time()
    imported, original = (
        machine.run_command("compare", "30d", "--now", now).stdout.split("Note:")[0].strip()
        for machine in (sandbox, remote_sandbox)
    )
    assert ("has an outcome line" in imported, imported) == (True, original)


def test_export_round_trips_dispatches_with_malformed_fields(sandbox, remote_sandbox):
    remote_sandbox.append_events(build_decision(skill=None))
    transcript = remote_sandbox.create_transcript()
    transcript.write_assistant({"type": "tool_use", "name": "Agent", "input": {}})
    oversized_routing = {"candidates": [{"id": "a", "rank": 2**62, "score": 10**30}]}
    write_run(remote_sandbox, routing=oversized_routing, runId="", createdAt=True)
    backup = export_to_file(remote_sandbox, "--with-text")
    import_files(sandbox, backup)
    assert (len(list_all_dispatches(sandbox)), list_all_dispatches(sandbox)) == (
        3,
        list_all_dispatches(remote_sandbox),
    )
    backup.write_bytes(backup.read_bytes().replace(b'"type":"decision"', b'"type":"\xff"'))
    assert "line 2: the line is not valid" in sandbox.run_command("import", backup).stderr


def test_backup_file_is_readable_only_by_owner(sandbox):
    sandbox.run_command("-c", "umask 022; traces-client export --with-text > backup", program="sh")
    assert (sandbox.home / "backup").stat().st_mode & 0o777 == 0o600
