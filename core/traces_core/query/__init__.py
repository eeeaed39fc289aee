"""What every command is built from: a typed query, its context and its answer."""
