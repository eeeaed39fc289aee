"""A dispatch counts once through any number of installations, in any order of imports."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import SandboxFixture
from tests.helpers.exports import export_to_file, import_files, record_lines, write_all_sources
from tests.helpers.log_events import T0
from traces_client.api import List, Stats
from traces_core.commands.import_files import Import

NOW = T0 + 600
LINE_DEFAULTS = dict.fromkeys(
    [
        "result_basis",
        "lapses_to",
        "state",
        "cause",
        "alive_at",
        "outcome_basis",
        "model",
        "complexity",
        "router",
        "health_state",
        "execution",
        "overruled",
        "ambiguous",
    ]
) | {name: [] for name in ("earlier_ids", "marks", "mentions", "candidates", "concerns")}
RUNNING = {"result": "running", "alive_at": T0, "execution": {"status": "running"}}
UNPRICED = {"result": "failed", "result_basis": "error", "execution": {"status": "error"}}
PRICED = UNPRICED | {"execution": {"status": "error", "cost_usd": 0.5}}
# One dispatch, as different sets of sources identify it, and one with a repeated tool id.
ROW = {"id": "row", "sources": ["database"], "ts": T0 + 31}
LOGGED = {"id": "line", "earlier_ids": ["row"], "sources": ["log", "database"], "ts": T0 + 30}
MERGED = {"earlier_ids": ["line"], "sources": ["log", "transcript"], "ts": T0 + 30}
REPEATED = {"id": "call_0~0123abcd", "ts": T0 + 100}


def build_line(**fields):
    identity = {"id": "call_0", "ts": T0, "session": "s1", "sources": ["transcript"]}
    origin = {"install": "one", "host": "alpha", "exported_at": NOW}
    state = {"kind": "agent", "agent": "a", "skill": "", "result": "unknown", "outcome": "none"}
    return {"type": "dispatch"} | LINE_DEFAULTS | identity | origin | state | fields


def import_batches(sandbox, *batches):
    """Run one `import` for each batch of lines, with one file for each line."""
    for batch in batches:
        paths = [sandbox.home / f"{index}.jsonl" for index in range(len(batch))]
        for path, line in zip(paths, batch, strict=True):
            lines = [{"type": "start", "route_traces_export": 1}, line, {"type": "end", "lines": 1}]
            path.write_text("".join(json.dumps(each) + "\n" for each in lines))
        if paths:
            sandbox.execute_query(Import(files=list(map(str, paths))))


def write_call(transcript, tool_id="call_0"):
    transcript.write_assistant({"type": "tool_use", "id": tool_id, "name": "Agent", "input": {}})
    transcript.write_completion(tool_id)


def reset_install(sandbox):
    (sandbox.data / "install").unlink()


def query_totals(sandbox):
    total = sandbox.query_json("stats")["total"]
    reports = [sandbox.query_json("db", name) for name in ("route-weights", "governance")]
    events = sandbox.query_json("db", "evidence-recent")
    return total, sandbox.query_json("agents")["agents"], reports, len(events)


def test_every_source_counts_once_through_two_installs(sandbox, remote_sandbox):
    write_all_sources(remote_sandbox)
    import_files(sandbox, export_to_file(remote_sandbox, "--with-text"))
    expected = query_totals(sandbox)
    reset_install(remote_sandbox)
    output = import_files(sandbox, export_to_file(remote_sandbox, "--with-text", host="beta"))
    assert output.startswith("Imported 0 new")
    assert query_totals(sandbox) == expected


@pytest.mark.parametrize("flags", [[], ["--with-text"]])
def test_local_data_wins_over_export_from_another_install(sandbox, flags):
    write_all_sources(sandbox)
    expected = sandbox.query_json("list"), query_totals(sandbox)
    path = export_to_file(sandbox, *flags)
    for name in ("install", *(each.name for each in sandbox.data.glob("ledger*"))):
        (sandbox.data / name).unlink()
    import_files(sandbox, path)
    assert (sandbox.query_json("list"), query_totals(sandbox)) == expected


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_call_counts_once_with_local_fork(sandbox, remote_sandbox, is_imported_first):
    transcript = remote_sandbox.create_transcript()
    write_call(transcript)
    path = export_to_file(remote_sandbox)
    transcript.copy_session("fork")
    transcript.path.unlink()
    if is_imported_first:
        import_files(sandbox, path)
    shutil.copytree(remote_sandbox.projects, sandbox.projects, dirs_exist_ok=True)
    sandbox.list_dispatches()
    import_files(sandbox, path)
    assert [(d.session, d.sources) for d in sandbox.list_dispatches()] == [("fork", ["transcript"])]


def test_repeated_tool_id_is_distinct_by_time_and_keeps_its_own_verdict(sandbox, remote_sandbox):
    write_call(remote_sandbox.create_transcript("early", T0))
    for machine in (sandbox, remote_sandbox):  # only the remote id gets a suffix
        write_call(machine.create_transcript("late", T0 + 100))
    import_files(sandbox, export_to_file(remote_sandbox))
    sandbox.run_command("record", "outcome", "call_0", "failure")
    sandbox.run_command("record", "outcome", "call_0@alpha", "success")
    results = [(d.session, d.is_imported, d.result) for d in sandbox.list_dispatches()]
    assert results == [("early", True, "approved"), ("late", False, "failed")]


def test_recorded_id_is_distinct_by_time_and_verdict_follows_it(sandbox):
    recorded = {"id": "job", "sources": ["recorder"]}
    import_batches(sandbox, [build_line(**recorded)])
    sandbox.run_command("record", "outcome", "job", "success")
    copy = build_line(**recorded, install="two", host="beta", exported_at=NOW + 1)
    import_batches(sandbox, [copy, build_line(**recorded, install="three", host="ci", ts=T0 + 1)])
    record_lines(sandbox, {"type": "decision", "id": "job", "agent": "a", "ts": T0 + 2})
    dispatches = sandbox.list_dispatches()
    assert [d.result for d in dispatches] == ["approved", "unknown", "unknown"]
    assert [d.host for d in dispatches[:2]] == ["beta", "ci"]


@pytest.mark.parametrize("install", ["one", "two"])
@pytest.mark.parametrize("stale_state", [{}, RUNNING, UNPRICED])
def test_newer_less_complete_export_replaces_nothing(sandbox, stale_state, install):
    stale_line = build_line(**stale_state, install=install, exported_at=NOW + 1)
    import_batches(sandbox, [build_line(**PRICED)], [stale_line])
    (dispatch,) = sandbox.list_dispatches(now=NOW)
    assert (dispatch.result, dispatch.execution.cost_usd) == ("failed", 0.5)


def test_newer_export_of_resumed_agent_replaces_its_first_ending(sandbox):
    execution = PRICED["execution"] | {"final_status": "running"}
    resumed_line = build_line(**RUNNING | {"execution": execution}, exported_at=NOW + 1)
    import_batches(sandbox, [resumed_line], [build_line(**PRICED)])
    assert [dispatch.result for dispatch in sandbox.list_dispatches(now=NOW)] == ["running"]


def test_chain_of_earlier_ids_is_one_dispatch(sandbox):
    identities = (ROW, {}, MERGED, LOGGED)
    import_batches(
        sandbox, *([build_line(**each, install=str(i))] for i, each in enumerate(identities))
    )
    assert [dispatch.id for dispatch in sandbox.list_dispatches()] == ["call_0"]
    assert sandbox.query_json("why", "--id", "row")["dispatch"]["id"] == "call_0"


def test_calls_that_were_paired_with_one_decision_stay_distinct(sandbox):
    lines = [build_line(**MERGED), build_line(**MERGED, id="call_1"), build_line(**LOGGED)]
    import_batches(sandbox, lines)
    assert [dispatch.id for dispatch in sandbox.list_dispatches()] == ["call_0", "call_1"]


@st.composite
def generate_line(draw):
    fields = draw(st.sampled_from([{}, {"session": "fork"}, ROW, LOGGED, MERGED, REPEATED]))
    fields = fields | draw(st.sampled_from([{}, RUNNING, UNPRICED, PRICED, {"result": "clean"}]))
    if task := draw(st.sampled_from([None, "first", "second"])):
        details = {"ts": fields.get("ts", T0), "outcome": None, "verdict": None, "reports": []}
        fields |= {"task": task, "details": details}
    return build_line(
        **fields,
        install=draw(st.sampled_from(["one", "two"])),
        host=draw(st.sampled_from(["alpha", "beta"])),
        exported_at=draw(st.sampled_from([NOW, NOW + 1])),
    )


def query_after_imports(batches, local_index):
    """Import `batches`, and write a local call before the one at `local_index`, unless None."""
    with SandboxFixture.create_temporary() as machine:
        import_batches(machine, *batches[:local_index])
        if local_index is not None:
            write_call(machine.create_transcript("local", REPEATED["ts"] - 1))
            import_batches(machine, *batches[local_index:])
        answers = [machine.execute_query(query) for query in (List(now=NOW), Stats(now=NOW))]
        return repr(answers).replace(str(machine.home), "")


@settings(max_examples=settings.default.max_examples // 4)
@given(st.lists(generate_line(), min_size=2, max_size=6), st.data())
def test_answers_do_not_depend_on_order_split_or_repetition_of_imports(lines, data):
    repeated_lines = data.draw(st.lists(st.sampled_from(lines), max_size=2))
    reordered = data.draw(st.permutations(lines + repeated_lines))
    split_index = data.draw(st.integers(0, len(reordered)))
    local_index = data.draw(st.none() | st.integers(0, 2))
    expected = query_after_imports([lines], None if local_index is None else 0)
    batches = [reordered[:split_index], reordered[split_index:]]
    assert query_after_imports(batches, local_index) == expected
