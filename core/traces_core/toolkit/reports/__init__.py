"""`db REPORT`: the toolkit's reports on `learning.db`, with the same names and JSON keys."""
