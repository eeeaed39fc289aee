"""Brings the ledger up to date with the sources: scan, read, build, merge and commit."""
