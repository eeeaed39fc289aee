"""`metrics`: the Prometheus exposition. No label is a session, a snippet or free text."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import ClassVar, TypeVar

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from traces_core.alerts import evaluation
from traces_core.alerts.registry import RULES
from traces_core.ledger.agent_queries import list_agents_by_first_use
from traces_core.ledger.counters import DELAY_BOUNDS, Counters, read_counters
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.model.dispatch import HealthState, State
from traces_core.model.json_values import DAY_SECONDS
from traces_core.model.result import Result
from traces_core.model.statistics import GroupCount
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context, DaemonInfo
from traces_core.render.terminal import TerminalWriter, escape_control_characters

PREFIX = "route_traces_"
MAX_LABEL_VALUES = 50  # distinct agent or skill label values; further names become "(other)"

LabelKey = TypeVar("LabelKey", bound=str | tuple[str, ...])


class MetricsAnswer(Answer, kw_only=True):
    exposition: str

    def write_text(self, writer: TerminalWriter) -> None:
        writer.width = 0
        for line in self.exposition.splitlines():
            writer.write_line(line)


class StaticCollector(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


class Metrics(Query[MetricsAnswer]):
    """Print Prometheus metrics for node_exporter's textfile collector.

    Example: traces-client metrics
    """

    is_shareable: ClassVar[bool] = True

    def build_answer(self, context: Context) -> MetricsAnswer:
        families = [
            *_iter_counter_metrics(read_counters(context.snapshot)),
            *_iter_ledger_metrics(context),
            *_iter_agent_metrics(context.snapshot),
            _build_alert_metric(context.snapshot),
            *_iter_daemon_metrics(context.daemon),
        ]
        registry = CollectorRegistry()
        registry.register(StaticCollector(families))
        return MetricsAnswer(exposition=generate_latest(registry).decode())


def _build_family(
    name: str, description: str, values: Mapping[LabelKey, float], *label_names: str
) -> Metric:
    """Return a counter family if `name` ends in "_total", and otherwise a gauge family.

    Each key of `values` is one label value, or a tuple with one for each of `label_names`.
    """
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(PREFIX + name, description, labels=label_names)
    for key, value in values.items():
        label_values = key if isinstance(key, tuple) else [key]
        family.add_metric([str(label_value) for label_value in label_values], value)
    return family


def _build_gauge(name: str, description: str, value: float) -> Metric:
    """Return a gauge without labels."""
    return _build_family(name, description, {(): value})


def _format_label(name: str, used_labels: Collection[str]) -> str:
    """Return the label value for `name`; "(other)" if it is new and `used_labels` is full."""
    label = escape_control_characters(name)[:64] or "(none)"
    return label if label in used_labels or len(used_labels) < MAX_LABEL_VALUES else "(other)"


def _iter_counter_metrics(counters: Counters) -> Iterator[Metric]:
    def select_counters(kind: str) -> dict[tuple[str, ...], float]:
        return {key[1:]: value for key, value in counters.items() if key[0] == kind}

    decisions = {(str(state),): 0.0 for state in HealthState} | select_counters("decision")
    yield _build_family("decisions_total", "Decision lines.", decisions, "health_state")
    outcomes = select_counters("outcome")
    yield _build_family("outcomes_total", "Resolver lines.", outcomes, "outcome", "reason")
    reports = select_counters("report") or {(): 0}
    yield _build_family("failure_reports_total", "Failure reports.", reports)
    malformed = select_counters("malformed") or {(): 0}
    yield _build_family("malformed_lines_total", "Lines that could not be parsed.", malformed)
    for field in ("agent", "skill"):
        counts: dict[str, float] = {}
        # The counters are in order of first occurrence, so a name keeps its label.
        for (name, *_), count in select_counters(field).items():
            label = _format_label(name, counts)
            counts[label] = counts.get(label, 0) + count
        description = f"Decision lines by {field}."
        yield _build_family(f"{field}_decisions_total", description, counts, field)
    yield HistogramMetricFamily(
        f"{PREFIX}time_to_outcome_seconds",
        "Time from a decision to its outcome.",
        [(bound, counters.get(("delay", bound), 0)) for bound in DELAY_BOUNDS],
        counters.get(("delays",), 0),
    )


def _iter_agent_metrics(snapshot: Snapshot) -> Iterator[Metric]:
    """Yield per-agent metrics. Imported dispatches are excluded: their own host reports them."""
    labels_by_agent: dict[str, str] = {}
    used_labels: set[str] = set()
    for agent in list_agents_by_first_use(snapshot):
        labels_by_agent[agent] = _format_label(agent, used_labels)
        used_labels.add(labels_by_agent[agent])

    def build_results_family(name: str, description: str, counts: list[GroupCount]) -> Metric:
        results: Counter[tuple[str, str]] = Counter()
        for count in counts:
            results[labels_by_agent[count.group[0]], count.result] += count.dispatch_count
        return _build_family(name, description, results, "agent", "result")

    all_counts = snapshot.count_groups(DispatchFilter(is_local=True), "agent")
    yield build_results_family(
        "agent_results", "Dispatches by agent and current result.", all_counts
    )
    last_day = DispatchFilter(
        is_local=True, since=snapshot.now - DAY_SECONDS, until=snapshot.max_valid_ts
    )
    recent_counts = snapshot.count_groups(last_day, "agent")
    yield build_results_family(
        "agent_recent_results",
        "Dispatches in the last 24 hours by agent and current result.",
        recent_counts,
    )
    costs_usd: dict[str, float] = defaultdict(float)
    for count in all_counts:
        if count.cost_usd is not None:
            costs_usd[labels_by_agent[count.group[0]]] += count.cost_usd
    yield _build_family(
        "agent_cost_usd", "Estimated cost of the stored dispatches.", costs_usd, "agent"
    )


def _iter_ledger_metrics(context: Context) -> Iterator[Metric]:
    snapshot = context.snapshot
    states = {
        state: snapshot.count_dispatches(DispatchFilter(state=state, is_local=True))
        for state in State
    }
    yield _build_family("dispatches", "Dispatches by current state.", states, "state")
    results = {
        result: snapshot.count_dispatches(DispatchFilter(result=result, is_local=True))
        for result in Result
    }
    yield _build_family("dispatch_results", "Dispatches by current result.", results, "result")
    yield _build_gauge(
        "unreadable_files", "Files that cannot be read.", len(snapshot.read_failures)
    )
    last_dispatch_ts = snapshot.find_time(DispatchFilter(until=context.now + 60, is_local=True))
    if last_ts := max(last_dispatch_ts or 0, snapshot.metadata.latest_event_ts or 0):
        age_seconds = max(0, context.now - last_ts)
        yield _build_gauge("last_event_timestamp_seconds", "Unix time of the last event.", last_ts)
        yield _build_gauge("last_event_age_seconds", "Time since the last event.", age_seconds)


def _build_alert_metric(snapshot: Snapshot) -> Metric:
    firing = Counter(alert.rule for alert in evaluation.find_alerts(snapshot) if not alert.muted)
    counts = {(rule.name, rule.severity): firing[rule.name] for rule in RULES.values()}
    return _build_family("alerts_firing", "Unmuted alerts.", counts, "rule", "severity")


def _iter_daemon_metrics(daemon: DaemonInfo | None) -> Iterator[Metric]:
    yield _build_gauge("daemon_up", "Whether the daemon served these metrics.", 1 if daemon else 0)
    if not daemon:
        return
    metrics = daemon.vitals
    yield _build_gauge(
        "daemon_lag_seconds",
        "Time from the log's last write until it was indexed.",
        metrics.lag_seconds,
    )
    yield HistogramMetricFamily(
        f"{PREFIX}daemon_query_seconds",
        "Query duration.",
        metrics.query_seconds.list_cumulative_counts(),
        metrics.query_seconds.total,
    )
    failures = dict(metrics.delivery_failures)
    yield _build_family("delivery_failures_total", "Failed alert deliveries.", failures, "channel")
