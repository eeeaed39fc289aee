"""Reports on code reviews: the cost of each tier, and false positives."""

import math
import re
from typing import Annotated

from msgspec import Meta

from traces_core.query.base import describe_flag
from traces_core.query.context import Context
from traces_core.sources.toolkit.database import ReadOnlyConnection, Row
from traces_core.toolkit.evidence_queries import NOT_TEST_CONDITION
from traces_core.toolkit.reports.base import (
    DbReport,
    DbReportAnswer,
    build_table,
    parse_value_fields,
    read_weight_rows,
)

MIN_REVIEW_COUNT = 20
# For each average, the stored fields that contain its sum and its count.
AVERAGE_FIELDS = {
    "avg_critical": ("sum_critical", "n_findings"),
    "avg_high": ("sum_high", "n_findings"),
    "avg_medium": ("sum_medium", "n_findings"),
    "avg_tokens": ("sum_tokens", "n_tokens"),
    "avg_wall_clock_s": ("sum_wall_clock_s", "n_wall"),
}


def _parse_number(fields: dict[str, str], name: str) -> float:
    """Return `fields[name]` as a number, or 0 if it is missing, invalid or not finite."""
    try:
        number = float(fields[name])
    except (KeyError, ValueError):
        return 0
    return number if math.isfinite(number) else 0


def _compute_averages(fields: dict[str, str]) -> Row:
    averages: Row = {}
    for name, (sum_field, count_field) in AVERAGE_FIELDS.items():
        count = _parse_number(fields, count_field)
        averages[name] = round(_parse_number(fields, sum_field) / count, 2) if count else None
    return averages


class ReviewRoi(DbReport):
    """Show the findings, tokens and time of an average review in each tier.

    Example: traces-client db review-roi
    """

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        tiers: list[Row] = []
        for row in read_weight_rows(connection):
            tier_match = re.fullmatch(r"rightsizing:tier([0-9]+)", row["key"])
            fields = parse_value_fields(row["value"])
            if tier_match and (review_count := int(_parse_number(fields, "n_findings"))):
                averages = _compute_averages(fields)
                tiers.append({"tier": int(tier_match[1]), "reviews": review_count} | averages)
        tiers.sort(key=lambda tier: tier["tier"])
        is_insufficient = sum(tier["reviews"] for tier in tiers) < MIN_REVIEW_COUNT
        notes = []
        if tiers and is_insufficient:
            notes.append(f"Insufficient data: fewer than {MIN_REVIEW_COUNT} reviews.")
        return DbReportAnswer(
            data=[tier | {"insufficient_data": is_insufficient} for tier in tiers],
            tables=[build_table(tiers, "tier", "reviews", *AVERAGE_FIELDS)],
            notes=notes,
        )


class ReviewFps(DbReport):
    """List the review findings that were false positives, by reviewer.

    Example: traces-client db review-fps
    """

    min_confidence: Annotated[float, describe_flag("the minimum confidence", "0..1")] = 0.0
    include_graduated: Annotated[
        bool, describe_flag("include findings already built into a reviewer")
    ] = False
    limit: Annotated[
        int, Meta(ge=-1, le=1 << 31), describe_flag("the maximum number of rows, newest first", "N")
    ] = 100

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        if not connection.get_columns("learnings"):
            return DbReportAnswer(data={})
        rows = connection.fetch_rows(
            "SELECT * FROM learnings WHERE topic = 'review-false-positive' AND category = 'review' "
            f"AND {NOT_TEST_CONDITION} AND confidence >= ? AND (? OR graduated_to IS NULL) "
            "ORDER BY last_seen DESC LIMIT ?",
            [self.min_confidence, self.include_graduated, self.limit or -1],
        )
        rows_by_reviewer: dict[str, list[Row]] = {}
        for row in rows:
            reviewer = parse_value_fields(row["value"]).get("reviewer", "unknown")
            rows_by_reviewer.setdefault(reviewer, []).append(row)
        table_rows = (
            parse_value_fields(row["value"])
            | {"reviewer": reviewer, "times": row["observation_count"]}
            for reviewer in sorted(rows_by_reviewer, key=lambda name: -len(rows_by_reviewer[name]))
            for row in rows_by_reviewer[reviewer]
        )
        table = build_table(table_rows, "reviewer", "times", "finding", "reason")
        return DbReportAnswer(data=rows_by_reviewer, tables=[table])
