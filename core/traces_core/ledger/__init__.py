"""The SQLite index of dispatches. Only this package knows its schema."""
