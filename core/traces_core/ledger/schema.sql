-- Ledger format 2. Users may rely on the view `current_dispatches`; the tables are private.

CREATE TABLE metadata (body BLOB NOT NULL);  -- one row: `LedgerMetadata` as MessagePack
CREATE TABLE profiles (
    id TEXT PRIMARY KEY, directory BLOB, real_directory BLOB, modified_ns INT) WITHOUT ROWID;

-- What the sources have read. A group is the unit of rebuilding: usually one session.

CREATE TABLE files (  -- see `TrackedFile`
    id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, scope TEXT, key BLOB, path BLOB, stat BLOB,
    is_stable INT, version TEXT, cursor BLOB, error TEXT, needs_verification INT, sort_key BLOB,
    rank INT, owner TEXT);
CREATE TABLE record_groups (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, group_id INT, file_id INT, position INT, ts REAL,
    body BLOB);  -- a `Record` as JSON
CREATE INDEX records_by_group ON records (group_id, file_id, position);
CREATE INDEX records_by_file ON records (file_id, position);
CREATE TABLE sessionless_records (record_id INTEGER PRIMARY KEY, ts REAL, route TEXT);
CREATE TRIGGER delete_sessionless_record AFTER DELETE ON records BEGIN
    DELETE FROM sessionless_records WHERE record_id = old.id;
END;
CREATE TABLE link_keys (key TEXT, group_id INT, PRIMARY KEY (key, group_id)) WITHOUT ROWID;
CREATE INDEX link_keys_by_group ON link_keys (group_id);
CREATE TABLE diagnostics (
    file_id INT, kind TEXT, name TEXT, line INT, log_time REAL, record_key TEXT);
CREATE INDEX diagnostics_by_kind ON diagnostics (kind, log_time);

-- What is built from the records of each group.

CREATE TABLE dispatches (
    row_id INTEGER PRIMARY KEY, group_id INT,
    -- The fields of `DispatchRecord`.
    id TEXT, ts REAL, session TEXT, kind TEXT, agent TEXT, skill TEXT, sources TEXT, state TEXT,
    result TEXT, result_basis TEXT, fallback_result TEXT, last_active_at REAL, outcome TEXT,
    outcome_basis TEXT, outcome_delay REAL, log_time REAL, is_imported INT, host TEXT, project TEXT,
    model TEXT, unexpected_model TEXT, complexity TEXT, router TEXT, health_state TEXT, flags TEXT,
    scope TEXT, profile TEXT,
    agent_version TEXT,
    -- From its `Execution`.
    effort TEXT DEFAULT '',
    parent_id TEXT, model_used TEXT, duration_ms INT, cost_usd REAL, input_tokens INT,
    output_tokens INT, cache_read_tokens INT, cache_write_tokens INT, tool_calls INT,
    tool_errors INT);
CREATE INDEX dispatches_by_id ON dispatches (id);
CREATE INDEX dispatches_by_time ON dispatches (ts);
CREATE INDEX dispatches_by_local_time ON dispatches (ts) WHERE NOT is_imported;
CREATE INDEX dispatches_by_group ON dispatches (group_id);
CREATE INDEX running_by_group ON dispatches (group_id) WHERE result = 'running';
CREATE INDEX dispatches_by_session ON dispatches (session, ts);
CREATE INDEX dispatches_by_agent ON dispatches (agent, ts);
CREATE INDEX dispatches_by_skill ON dispatches (skill, ts);
CREATE INDEX dispatches_by_parent ON dispatches (parent_id) WHERE parent_id NOT NULL;
CREATE INDEX dispatches_with_duration ON dispatches (agent, skill, kind) WHERE duration_ms NOT NULL;
CREATE INDEX dispatches_with_metrics ON dispatches (ts)
    WHERE COALESCE(cost_usd, duration_ms, tool_calls) NOT NULL;
CREATE INDEX dispatches_by_activity ON dispatches (last_active_at) WHERE last_active_at != 0;
CREATE INDEX failures_by_time ON dispatches (ts) WHERE (result = 'failed' OR fallback_result = 'failed');
CREATE INDEX failures_by_agent ON dispatches (agent, ts)
    WHERE (result = 'failed' OR fallback_result = 'failed');
-- It covers the trends by route and the history of `route-failing`.
CREATE INDEX dispatches_by_route ON dispatches (
    agent, skill, ts, log_time, kind, result, is_imported, scope);

CREATE TABLE dispatch_details (
    row_id INTEGER PRIMARY KEY, task TEXT, details BLOB);  -- `DispatchDetails` as JSON
CREATE VIRTUAL TABLE task_search USING fts5 (
    task, content = dispatch_details, content_rowid = row_id, columnsize = 0, detail = none);
INSERT INTO task_search (task_search, rank) VALUES ('automerge', 16);
CREATE TABLE dispatch_tags (
    row_id INT, role TEXT, name TEXT, is_imported INT,
    PRIMARY KEY (row_id, role, name)) WITHOUT ROWID;
CREATE INDEX dispatch_tags_by_name ON dispatch_tags (name, is_imported);
CREATE TABLE earlier_ids (row_id INT, id TEXT, PRIMARY KEY (row_id, id)) WITHOUT ROWID;
CREATE INDEX earlier_ids_by_id ON earlier_ids (id);

CREATE TABLE dispatch_counts (  -- the rollup; see `rollup.py`
    grouping TEXT, ts INT,
    agent TEXT DEFAULT '', skill TEXT DEFAULT '', sources TEXT DEFAULT '', host TEXT DEFAULT '',
    project TEXT DEFAULT '', model TEXT DEFAULT '', unexpected_model TEXT DEFAULT '',
    complexity TEXT DEFAULT '', router TEXT DEFAULT '', health_state TEXT DEFAULT '',
    flags TEXT DEFAULT '', model_used TEXT DEFAULT '', effort TEXT DEFAULT '',
    agent_version TEXT DEFAULT '', stack TEXT DEFAULT '',
    scope TEXT, is_imported INT, kind TEXT, state TEXT, result TEXT, result_basis TEXT,
    fallback_result TEXT, outcome TEXT, outcome_basis TEXT,
    dispatch_count INT, cost_usd REAL, priced_count INT,
    PRIMARY KEY (
        grouping, ts, agent, skill, agent_version, sources, host, project, model, unexpected_model,
        complexity, router, health_state, flags, model_used, effort, stack,
        scope, is_imported, kind, state, result, result_basis,
        fallback_result, outcome, outcome_basis)
) WITHOUT ROWID;
CREATE INDEX dispatch_counts_by_skill ON dispatch_counts (grouping, ts, skill) WHERE grouping = 'route';

CREATE TABLE toolkit_decisions (  -- see `DecisionTraits`
    row_id INT, log_time REAL, is_fan_out_member INT, is_legacy INT,
    lacks_gate_fields INT, is_invalid INT, lacks_complexity INT, needs_model INT, lacks_model INT,
    is_fallback INT, lacks_outcome INT, meets_floor INT, has_database_row INT, line_due_at REAL,
    PRIMARY KEY (log_time, row_id)) WITHOUT ROWID;
CREATE UNIQUE INDEX toolkit_decisions_by_row ON toolkit_decisions (row_id);
CREATE INDEX toolkit_decisions_at_floor ON toolkit_decisions (row_id) WHERE meets_floor;
CREATE INDEX toolkit_decisions_by_due_time ON toolkit_decisions (line_due_at) WHERE line_due_at > 0;

CREATE TABLE unmatched_outcomes (
    group_id INT, ts REAL, log_time REAL, file_id INT, line INT, route TEXT, is_failure INT,
    is_report INT, is_routing_relevant INT, is_attached INT,
    body BLOB);  -- `UnmatchedOutcome` as JSON
CREATE TABLE dispatch_references (group_id INT, dispatch_id TEXT);  -- of verdicts, to other groups
CREATE TABLE session_metrics (
    group_id INT, source TEXT, scope TEXT, session TEXT, ts REAL, name TEXT, value REAL, label TEXT);
CREATE INDEX session_metrics_by_name ON session_metrics (name, ts, value);
CREATE INDEX session_metrics_with_drift ON session_metrics (ts) WHERE name = 'format' AND value > 0;
CREATE TABLE available_agents (
    group_id INT, source TEXT, scope TEXT, session TEXT, first_ts REAL, last_ts REAL, kind TEXT,
    project TEXT, names TEXT, positions TEXT);

CREATE TABLE usage (  -- see `usage_rows.py`
    group_id INT,
    -- The fields of `UsageKey`.
    source TEXT, session TEXT, slot INT, dispatch_id TEXT, agent TEXT, skill TEXT, model TEXT,
    project TEXT, rebuild_cause TEXT, host TEXT, scope TEXT, is_imported INT,
    -- The fields of `UsageTotal`.
    request_count INT, unpriced_count INT, input_tokens INT, output_tokens INT,
    cache_read_tokens INT, cache_write_tokens INT, cost_usd REAL, main_thread_usd REAL,
    rebuild_count INT, rebuild_usd REAL, short_ttl_usd REAL, long_context_count INT,
    long_context_usd REAL,
    last_ts REAL, requests BLOB);  -- each `ApiRequest`, as MessagePack
CREATE INDEX usage_by_slot ON usage (slot);
CREATE INDEX usage_by_session ON usage (session, dispatch_id, slot);

-- The recorder's entries in the shape of the toolkit's tables. "a|b" is a column with two names.

CREATE TABLE recorded_decisions (
    group_id INT, id, decision_id, session_id, route_key, agent, skill, request_snippet, complexity,
    model, pipeline, stack, failure, outcome, outcome_basis, created_at, updated_at);
CREATE INDEX recorded_decisions_by_route ON recorded_decisions (route_key, failure, outcome, updated_at);
CREATE TABLE recorded_events (
    group_id INT, id, session_id, ts, event_type, agent, skill, route_key, tool_name, action, target,
    success, error, metadata);
CREATE INDEX recorded_events_by_time ON recorded_events (ts, id);
CREATE INDEX recorded_events_by_route ON recorded_events (route_key, success, ts, id);
CREATE TABLE recorded_governance (
    group_id INT, id, session_id, event_type, severity, tool_name, "payload|detail", blocked,
    resolved_at, resolution, created_at);
CREATE TABLE recorded_runs (
    group_id INT, id, session_id, topic, key, git_sha, "token_count|tokens", wall_clock_ms,
    tool_errors, "recorded_at|created_at");
CREATE TABLE recorded_steps (group_id INT, key, file, line, step, ts);
CREATE INDEX recorded_steps_in_order ON recorded_steps (key, file, line, step, ts);

-- State that cannot be rebuilt.

CREATE TABLE changes (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, type TEXT, source TEXT, group_key TEXT,
    record_key TEXT UNIQUE);
CREATE TABLE excluded_groups (  -- see `exclusions.py`
    group_digest TEXT, directory_digest TEXT, PRIMARY KEY (group_digest, directory_digest)
) WITHOUT ROWID;
CREATE TABLE counters (name TEXT UNIQUE, value REAL);
CREATE TABLE outbox (position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, due_at REAL, state INT);
CREATE INDEX outbox_by_due_time ON outbox (due_at);
CREATE TABLE outbox_status (  -- see `outbox.py`
    is_enabled INT, error TEXT, failed_at REAL,
    config_digest TEXT DEFAULT '', retry_at REAL DEFAULT 0, dropped_count INT DEFAULT 0
);
INSERT INTO outbox_status (is_enabled) VALUES (0);
CREATE TABLE sent_spans (id TEXT PRIMARY KEY) WITHOUT ROWID;
