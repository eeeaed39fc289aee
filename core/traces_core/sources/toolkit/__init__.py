"""The routing toolkit: its log, its database, its queue files and its hooks."""
