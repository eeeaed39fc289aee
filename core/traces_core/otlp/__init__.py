"""Dispatches as OpenTelemetry spans. `encoding`, `transport` and `exporter` need an extra."""
