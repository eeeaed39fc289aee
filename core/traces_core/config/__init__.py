"""Paths, settings and the installed service. This file imports nothing, for the thin client."""
