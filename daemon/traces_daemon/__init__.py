"""The always-on process: it watches the log, serves the socket and delivers alerts."""
