"""The CLI, TUI, MCP server and recorder. The Python API is `traces_client.api`."""
