"""Recorder adapters for third-party routers. Each requires its own package extra."""
