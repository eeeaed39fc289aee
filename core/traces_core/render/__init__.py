"""Renders answers as terminal text and as an HTML report."""
