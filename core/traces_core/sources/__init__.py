"""Readers of what other programs write. None of them writes, moves or creates a file."""
