"""What the daemon and the client share. This file imports nothing, so the client starts fast."""

__version__ = "0.3.0"
