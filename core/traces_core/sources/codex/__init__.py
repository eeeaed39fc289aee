"""The source for the rollout files of the Codex CLI."""
