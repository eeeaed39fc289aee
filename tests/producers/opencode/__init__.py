"""Runs the real OpenCode against a scripted mock of Chat Completions; see docs/producers.md."""
