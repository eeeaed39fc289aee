"""The alert rules about the toolkit's log, database and hooks."""
