"""The socket protocol. This file has no imports, so that the thin client starts quickly."""
