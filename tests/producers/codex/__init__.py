"""Runs the real Codex against a scripted mock of the Responses API; see docs/producers.md."""
