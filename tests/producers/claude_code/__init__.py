"""Runs the real Claude Code against a scripted mock of the Messages API; see docs/producers.md."""
