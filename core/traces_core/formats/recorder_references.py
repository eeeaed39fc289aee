"""The recorder's records that refer to another. Routers import this, so it imports nothing."""

# By the type of a record that refers to an id: the type of the record that introduces that id.
REFERENCED_TYPES = {
    "outcome": "decision",
    "ending": "decision",
    "failure": "decision",
    "resolve": "governance",
}
