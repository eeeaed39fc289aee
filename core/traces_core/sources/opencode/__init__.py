"""The source for OpenCode, which keeps all of its sessions in one SQLite database."""
