"""Reads the samples of `compare`, clustered by session, in one scan of a period."""

from collections import Counter

import msgspec

from traces_core.ledger.aggregates import may_have_matches
from traces_core.ledger.expiry import CURRENT_RESULT, CURRENT_STATE
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import HealthState
from traces_core.model.result import RATED_RESULTS
from traces_core.model.statistics import ClusteredSample

SESSION_BATCH_SIZE = 1000
IS_RATED = f"{CURRENT_RESULT} IN {tuple(map(str, RATED_RESULTS))}"
IS_LOGGED = "health_state != ''"
IS_NOT_PENDING = f"{IS_LOGGED} AND (outcome != 'none' OR {CURRENT_STATE} = 'never_finalized')"
# By measure: the condition for a dispatch to be in the sample, and the one for its value True.
BOOLEAN_MEASURES = {
    "failed, of outcomes": (IS_RATED, f"{CURRENT_RESULT} = 'failed'"),
    "approved, of outcomes": (IS_RATED, f"{CURRENT_RESULT} = 'approved'"),
    "silent, of outcomes": ("outcome_basis != ''", "outcome_basis = 'silence'"),
    "has an outcome line": (IS_NOT_PENDING, "outcome != 'none'"),
    "legacy marker": (IS_LOGGED, f"health_state = '{HealthState.LEGACY}'"),
    "has a model": (IS_LOGGED, "model != ''"),
    "has a complexity": (IS_LOGGED, "complexity != ''"),
    "invalid complexity": (IS_LOGGED, "instr(flags, 'invalid')"),
}
# By measure: the aggregate for a session's values.
NAME_MEASURES = {
    "model": "json_group_array(model_used) FILTER (WHERE model_used != '')",
    "agent": "json_group_array(agent)",
    "skill": "json_group_array(skill)",
}


def load_samples(snapshot: Snapshot, period: DispatchFilter) -> dict[str, ClusteredSample]:
    """Return a sample for each of BOOLEAN_MEASURES and NAME_MEASURES."""
    samples = {measure: ClusteredSample() for measure in (*BOOLEAN_MEASURES, *NAME_MEASURES)}
    where = snapshot.build_where(period)
    if not may_have_matches(snapshot.connection, where):
        return samples
    aggregates = []
    for is_included, is_true in BOOLEAN_MEASURES.values():
        aggregates.append(f"COUNT(*) FILTER (WHERE {is_included})")
        aggregates.append(f"COUNT(*) FILTER (WHERE {is_true} AND {is_included})")
    # The unary plus keeps SQLite from scanning the session index of the whole history.
    cursor = snapshot.connection.execute(
        f"SELECT {', '.join([*aggregates, *NAME_MEASURES.values()])} FROM dispatches "
        f"WHERE {where.sql} GROUP BY +session",
        where.parameters,
    )
    while rows := cursor.fetchmany(SESSION_BATCH_SIZE):
        columns = zip(*rows, strict=True)
        for measure in BOOLEAN_MEASURES:
            session_counts = Counter(zip(next(columns), next(columns), strict=True))
            for (size, true_count), session_count in session_counts.items():
                value_counts = {True: true_count, False: size - true_count}
                samples[measure].add_sessions(value_counts.items(), size, session_count)
        for measure in NAME_MEASURES:
            for names in filter(None, map(msgspec.json.decode, next(columns))):
                samples[measure].add_sessions(Counter(names).items(), len(names))
    return samples
