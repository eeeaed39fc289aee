import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.log_events import (
    ABSENT,
    T0,
    build_decision,
    build_outcome,
    encode_events,
    parse_chunks,
    parse_frames,
)
from traces_client.api import Check
from traces_core.fileio.lines import LineCursor, split_lines
from traces_core.sources.toolkit.framing import MAX_LINE_BYTES
from traces_core.sources.toolkit.repair import repair_line

DECISION_LINE = encode_events(build_decision())
OUTCOME_LINE = encode_events(build_outcome(9))


def list_event_types(data):
    return [kind for kind, _, _ in parse_chunks([data])]


def add_field(text):
    return DECISION_LINE[:-2] + b"," + text + b"}\n"


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + DECISION_LINE,
        DECISION_LINE.replace(b"\n", b"\r\n"),
        b"\n \r\n" + DECISION_LINE + b"\n\n",
        b"\0" * (3 * MAX_LINE_BYTES) + DECISION_LINE,
        DECISION_LINE[:-1],
        DECISION_LINE.replace(b'"type":"decision"', b'"Type": "Decision"'),
        DECISION_LINE.replace(b"1780000000.0", b'"2026-05-28T22:26:40+02:00"'),
        DECISION_LINE.replace(b"1780000000.0", b'"1780000000"'),
        add_field(b'"n":null,"n":null'),
    ],
    ids=lambda data: repr(data[:30]),
)
def test_encoding_variant_parses_like_clean_line(data):
    actual, clean = (
        msgspec.to_builtins(parse_frames([each])[0].events) for each in (data, DECISION_LINE)
    )
    assert actual == clean


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ('"request_snippet":"a\u2028b\x85c"'.encode(), "request_snippet", "a\u2028b\x85c"),
        (b'"request_snippet":"caf\xe9"', "request_snippet", "caf\ufffd"),
        (b'"request_snippet":"\\ud800"', "request_snippet", "?"),
        (b'"request_snippet":"raw\ttab"', "request_snippet", "raw\ttab"),
        (b'"health_at_decision":Infinity', "health_at_decision", None),
        (b'"health_at_decision":1e999', "health_at_decision", None),
        (b'"n":3.0', "n", 3),
        (b'"n":' + b"9" * 5000, "n", None),
        (b'"stack":"not a list"', "unreadable", {"stack": "not a list"}),
        (b'"brand_new":{"deep":[1]}', "brand_new", {"deep": [1]}),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_unusual_field_loses_no_event(text, field, value):
    assert list_event_types(add_field(text)) == ["Decision"]
    repaired = repair_line(add_field(text))
    fields = repaired.fields | {"unreadable": repaired.invalid_fields}
    assert fields[field] == value
    assert msgspec.json.decode(msgspec.json.encode(fields)) == fields


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"not json\n", "not one whole JSON object"),
        (b"[1]\n", "not an object"),
        (b'{"ts":1}\n', "no `type`"),
        (encode_events(build_decision(ts=T0 * 1000)), "epoch seconds"),
        (encode_events(build_decision(ts=-1)), "epoch seconds"),
        (encode_events(build_decision(ts="2026-05-28T22:26:40")), "epoch seconds"),
        (encode_events(build_outcome(key=ABSENT)), "no `key`"),
        (add_field(b'"x":' + b"[" * 100 + b"]" * 100), "nested"),
        (add_field(b'"x":' + b"[" * 300_000 + b"]" * 300_000), "nested"),
        (encode_events(build_decision(request_snippet="x" * MAX_LINE_BYTES)), "1 MiB"),
        (DECISION_LINE[:-1].decode().encode("utf-16") + b"\n", "UTF-16"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_line_is_skipped_with_cause_and_adjacent_lines_are_kept(data, cause):
    batch = parse_frames([DECISION_LINE + data + OUTCOME_LINE])[0]
    first, skipped, last = batch.events
    assert (first.ts, last.ts) == (T0, T0 + 9)
    assert skipped.is_malformed
    assert cause in skipped.cause
    assert batch.line_numbers == [1, 2, 3]


def test_valid_line_after_truncated_line_is_recovered_at_every_offset():
    for cut in range(1, len(DECISION_LINE) - 1):
        assert list_event_types(DECISION_LINE[:cut] + OUTCOME_LINE) == ["SkippedLine", "Outcome"]
    assert list_event_types(DECISION_LINE[:-1] + OUTCOME_LINE) == ["Decision", "Outcome"]
    assert list_event_types(DECISION_LINE[:40] * 500 + OUTCOME_LINE)[-1] == "Outcome"


def test_partial_line_waits_and_complete_object_counts_once():
    first, second, third = parse_frames(
        [DECISION_LINE[:50], DECISION_LINE[50:-1], b"\n" + OUTCOME_LINE]
    )
    assert (len(first.events), len(second.events)) == (0, 1)
    assert (len(third.events), third.line_numbers) == (1, [2])


def test_endless_line_uses_bounded_memory_and_loses_no_later_event():
    chunks = [b"x" * MAX_LINE_BYTES] * 10
    batches = split_lines(chunks, LineCursor(), MAX_LINE_BYTES)
    assert max(len(batch.partial) for batch in batches) == 2 * MAX_LINE_BYTES
    frames = parse_frames([*chunks, OUTCOME_LINE])[-1]
    assert [type(event).__name__ for event in frames.events] == ["SkippedLine", "Outcome"]
    assert frames.line_numbers == [1, 1]


def test_unknown_event_type_is_not_counted_as_malformed(sandbox):
    sandbox.append_events(
        b'{"type":"heartbeat","ts":1}\n' * 2, build_decision(novel=1), build_decision(1, novel=2)
    )
    answer = sandbox.execute_query(Check())
    assert (answer.decisions, answer.malformed) == (2, [])
    assert {found.what: found.count for found in answer.novelties} == {
        "new event type `heartbeat`": 2,
        "new field `novel`": 1,
    }


PIECES = st.one_of(
    st.builds(
        lambda make, at, key, session: encode_events(make(at, key, session)),
        st.sampled_from([build_decision, build_outcome]),
        st.integers(0, 20),
        st.sampled_from(["a:x", "b:"]),
        st.sampled_from(["s1", "s2"]),
    ),
    st.sampled_from(
        [
            DECISION_LINE[:-1],
            DECISION_LINE[:60],
            b"\r\n",
            b"\0\0",
            b"\xef\xbb\xbf",
            add_field(b'"z":1'),
        ]
    ),
    st.binary(max_size=5),
)


@given(st.lists(PIECES, max_size=25), st.data())
def test_events_are_independent_of_chunk_boundaries(pieces, data):
    whole = b"".join(pieces)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=12)))
    chunks = [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]
    assert parse_chunks(chunks) == parse_chunks([whole])
    assert parse_chunks(bytes([byte]) for byte in whole[:600]) == parse_chunks([whole[:600]])
