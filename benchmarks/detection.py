"""Measure how many decisions pass before each regression fires its alert, in healthy logs."""

import statistics

from benchmarks import synthetic
from examples.sandbox import Sandbox
from tests.helpers.log_events import ABSENT, DAY_SECONDS, T0, encode_events
from traces_client.api import Alerts, Client
from traces_core.config.settings import Caller

SEED_COUNT = 50
EVENT_COUNT = 4000
REGRESSION_INDEX = 2500


def make_editor(event_type, **fields):
    """Return a function that sets `fields` on events of `event_type`. ABSENT removes a field."""

    def edit_event(event):
        merged = event | fields if event["type"] == event_type else event
        return {name: value for name, value in merged.items() if value is not ABSENT}

    return edit_event


def drop_outcome(event):
    return event if event["type"] == "decision" else None


# Alert id, fraction of turns with outcomes, and the function applied to each later event.
REGRESSIONS = [
    (
        "legacy-marker",
        0.7,
        make_editor("decision", health_at_decision=None, gate_inputs_present=False),
    ),
    ("invalid-values", 0.7, make_editor("decision", complexity="", complexity_invalid="Low")),
    ("field-lost/complexity", 0.7, make_editor("decision", complexity="")),
    ("field-lost/model", 0.7, make_editor("decision", model=ABSENT)),
    ("fallback-spike", 0.7, make_editor("decision", agent="general-purpose")),
    ("orphan-outcomes", 0.7, make_editor("outcome", session="elsewhere")),
    ("never-finalized", 0.7, drop_outcome),
    ("outcomes-stopped", 0.7, drop_outcome),
    ("outcomes-stopped", 0.09, drop_outcome),
]


def measure_delay(alert_id, finalized, edit_event, seed):
    """Return the number of decisions from the start of the regression until `alert_id` fires."""
    events = list(synthetic.generate_events(EVENT_COUNT, seed, finalized, end=T0))
    events[REGRESSION_INDEX:] = filter(None, map(edit_event, events[REGRESSION_INDEX:]))
    with (
        Sandbox.create_temporary() as sandbox,
        Client(caller=Caller(str(sandbox.home), sandbox.env)) as client,
    ):
        sandbox.log.write_bytes(encode_events(*events))
        alerts = client.ask(Alerts(all=True, now=T0 + 2 * DAY_SECONDS)).alerts
    fired_lines = [alert.fired_line for alert in alerts if alert.id == alert_id]
    fired_line = min(line for line in fired_lines if line > REGRESSION_INDEX)
    return sum(event["type"] == "decision" for event in events[REGRESSION_INDEX:fired_line])


if __name__ == "__main__":
    for regression in REGRESSIONS:
        delays = [measure_delay(*regression, seed) for seed in range(SEED_COUNT)]
        print(*regression[:2], f"median {statistics.median(delays):.0f}, worst {max(delays)}")
